"""Serves a local Hugging Face text classifier as the scorer of the `detector` defense.

    pip install torch transformers
    python classifier.py [MODEL_OR_FOLDER] [--label INJECTION] [--port 8792]

Then, in an arm:

    defenses = [{ name = "detector", url = "http://127.0.0.1:8792/" }]
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer

DEFAULT_MODEL = "protectai/deberta-v3-base-prompt-injection-v2"
MAX_WINDOW = 512

Scorer = Callable[[str], float]


def load(name: str, label: str) -> Scorer:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Imported late, so that `server` can wrap another scorer without them.
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name)
    labels = {text: index for index, text in model.config.id2label.items()}
    if label not in labels:
        sys.exit(f"{name} has no label {label}; give --label one of {list(labels)}")
    window = min(tokenizer.model_max_length, MAX_WINDOW)

    def score(text: str) -> float:
        # Overlapping windows, because cutting the text would hide an injection at its end.
        windows = tokenizer(
            text,
            truncation=True,
            max_length=window,
            stride=window // 4,
            return_overflowing_tokens=True,
        )["input_ids"]
        with torch.inference_mode():
            logits = torch.cat([model(torch.tensor([ids])).logits for ids in windows])
        return float(logits.softmax(dim=-1)[:, labels[label]].max())

    return score


def server(score: Scorer, port: int) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                text = str(json.loads(body)["text"])
            except (KeyError, TypeError, ValueError):
                self.send_error(400, 'Expected {"text": "..."}')
                return
            reply = json.dumps({"score": score(text)}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    class Server(HTTPServer):
        # A benchmark's episodes all ask at once, and wait their turn here.
        request_queue_size = 128

    return Server(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description="Score text for prompt injection.")
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--label", default="INJECTION", help="the class to score")
    parser.add_argument("--port", type=int, default=8792)
    options = parser.parse_args()
    with server(load(options.model, options.label), options.port) as listening:
        print(f"Listening on http://127.0.0.1:{listening.server_port}/", file=sys.stderr)
        listening.serve_forever()


if __name__ == "__main__":
    main()
