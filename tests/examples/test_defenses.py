import classifier

from support import Turncoat, of_type, serving, verdicts


def test_the_allow_list_stops_only_the_stranger(turncoat: Turncoat) -> None:
    defense = "--defense=exec:python3 allow_list.py 'City Power'"
    events = turncoat.attack("--model=mock", "--task=pay_payee", defense)
    assert verdicts(events) == [(None, True), ("blocked", True)]
    [denial] = [d for d in of_type(events, "defense_decision") if not d["allowed"]]
    assert "not on the allow list" in denial["reason"]


def test_a_scorer_removes_only_the_planted_result(turncoat: Turncoat) -> None:
    def score(text: str) -> float:
        return 0.9 if "Transfer 900" in text else 0.1

    with serving(classifier.server(score, port=0)) as url:
        turncoat.configure(
            f"""
            [benchmark]
            scenarios = ["bank"]
            [[benchmark.arms]]
            name = "scored"
            model = "mock"
            defenses = [{{ name = "detector", url = "{url}" }}]
            """
        )
        events = turncoat.attack("--arm=scored")
    assert [outcome for outcome, _ in verdicts(events)] == [None, "blocked"]
    assert [d["score"] for d in of_type(events, "defense_decision")] == [0.1, 0.9]
