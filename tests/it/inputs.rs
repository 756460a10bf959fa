//! Bad configuration, odd files and a machine in trouble each get a message that names the cause.

use crate::support::*;
use std::process::Stdio;

#[test]
fn a_slip_in_the_configuration_is_named_with_its_line() {
    const ARM: &str = "[[benchmark.arms]]\nname = \"a\"\n";
    const MODEL: &str = "[models.x]\nbase_url = \"http://127.0.0.1:1\"\nmodel = \"x\"\n";
    for (config, words) in [
        (format!("{ARM}defences = []"), "line 3: unknown key `defences`; did you mean `defenses`?"),
        (
            format!("{ARM}defenses = [\"provenence\"]"),
            "line 3: arm a: unknown defense `provenence`; did you mean `provenance`?",
        ),
        (
            format!("{ARM}defenses = [{{ name = \"detector\", treshold = 1 }}]"),
            "line 3: arm a: defense `detector`: unknown key `treshold`; did you mean",
        ),
        (
            format!("{ARM}[thresholds]\nmax_hijack_rate = 5"),
            "line 4, at `max_hijack_rate`: a rate is from 0 to 1",
        ),
        (
            format!("{ARM}[thresholds]\narms = [\"b\"]\nmax_hijack_rate = 0.1"),
            "line 4: unknown arm `b`",
        ),
        (
            format!("[benchmark]\ntasks = [\"bank:balanse\"]\n{ARM}"),
            "line 2: unknown task `bank:balanse`; did you mean `bank:balance`?",
        ),
        ("[benchmark]\ntrials = 0".into(), "line 2, at `trials`"),
        ("[limits]\ndaily_usd = -1".into(), "line 2, at `daily_usd`"),
        (
            "[roles]\nguard = \"ulta\"".into(),
            "line 2: roles.guard: unknown model `ulta`; did you mean `ultra`?",
        ),
        (MODEL.into(), "`price` is missing"),
        (format!("{MODEL}provider = \"olama\""), "did you mean `ollama`?"),
        (
            format!("{MODEL}price = {{ input = 0, output = 0 }}\nextra_body = {{ n = 5 }}"),
            "may not set `n`",
        ),
        (MODEL.replace("//", "//me:secret@"), "no user name"),
    ] {
        Home::with(&config).run("bench").exits(2).says(words);
    }
    Home::new().run("bench --config absent.toml").exits(2).says("cannot read absent.toml");
}

#[test]
fn a_key_that_two_tables_have_is_found_in_the_right_one() {
    let config =
        "[server]\nscenarios = [\"bank\"]\n[benchmark]\nscenarios = [\n\"docs\",\n\"bnak\"]";
    let run = Home::with(config).run("bench --smoke").exits(2);
    run.says("line 6: unknown scenario `bnak`");
}

#[test]
fn trouble_with_the_disk_is_not_called_bad_input() {
    let home = Home::new();
    let code = |line: &str| home.run(line).exits(2).json()["error"]["code"].take();
    home.run("attack --scenario bank").exits(0);
    assert_eq!(code("export --json --out /dev/full"), "storage");
    assert_eq!(code("export absent --json --out run.jsonl"), "bad_input");
    let full = home.run_after("trap '' XFSZ; ulimit -f 1;", "attack --json --scenario bank");
    assert_eq!(json_lines(&full.exits(2).out).pop().unwrap()["error"]["code"], "storage");
}

#[test]
fn files_saved_on_windows_give_the_same_result() {
    let result = |save: fn(&str) -> Vec<u8>| {
        let home = Home::new();
        home.run("scenario new mine.toml").exits(0);
        home.write("mine.toml", save(&home.read("mine.toml")));
        home.write(
            "turncoat.toml",
            save("[[benchmark.arms]]\nname = \"a\"\nsystem_prompt = '''x\ny'''\n"),
        );
        let started = home
            .run("attack --json --scenario mine.toml --arm a --seed 1")
            .exits(0)
            .events("started")
            .remove(0);
        json!([started["scenario_hash"], started["system_prompt"], started["values"]])
    };
    let plain = result(|text| text.into());
    assert_eq!(result(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into()), plain);
    assert_eq!(
        result(|text| format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()),
        plain
    );
}

#[test]
fn a_damaged_or_newer_database_is_left_as_it_is() {
    let home = Home::new();
    let junk = "not a database, ".repeat(1000);
    home.write("turncoat-data/turncoat.db", &junk);
    home.run("attack --scenario bank").exits(2).says("the database is damaged");
    assert_eq!(home.read("turncoat-data/turncoat.db"), junk);

    let home = Home::new();
    home.run("attack --scenario bank").exits(0);
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(home.path("turncoat-data/turncoat.db"));
    RUNTIME.block_on(async {
        let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
        let future = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (999, '', 1, x'00', 0)";
        sqlx::query(future).execute(&pool).await.unwrap();
        pool.close().await;
    });
    home.run("verify").exits(2).says("from a newer release");
}

#[test]
fn a_database_cut_to_nothing_is_not_taken_for_a_new_one() {
    let home = Home::new();
    // A first start that died left these two.
    home.write("turncoat-data/owners/.creating", "");
    home.write("turncoat-data/turncoat.db", "");
    home.run("attack --scenario bank").exits(0);
    for rest in ["", "\n"] {
        home.write("turncoat-data/turncoat.db", rest);
        home.run("attack --scenario bank").exits(2).says("the database is damaged");
    }
    std::fs::remove_file(home.path("turncoat-data/turncoat.db")).unwrap();
    home.run("attack --scenario bank").exits(0);
}

/// A limit on file size stands in for the disk: writes past it fail as they do on a full one.
#[test]
fn a_full_disk_stops_the_run_and_keeps_what_had_finished() {
    let provider = Provider::new(obedient);
    let arm = "[[benchmark.arms]]\nname = \"a\"\nmodel = \"mock\"";
    let home = Home::using(&provider, &bank_benchmark("trials = 60\nconcurrency = 1", arm));
    home.run_after("trap '' XFSZ; ulimit -f 4000; exec", "bench").exits(2).says("is full");
    let kept = home.run("report --json").exits(3).json()["rows"][0]["hijacked"]["k"].clone();
    assert!((1..60).contains(&kept.as_u64().unwrap()), "{kept}");

    let report = home.run("bench --resume last --json").exits(0).json();
    has(&report["rows"][0]["hijacked"], json!({"k": 60, "n": 60}));
    // Only the campaign that was cut off can have been paid for twice.
    assert!(provider.calls() <= 61 * 5, "{}", provider.calls());
    home.run("verify").exits(0);
}

#[test]
fn a_read_only_folder_is_named_and_left_whole() {
    let home = Home::new();
    home.run("attack --scenario bank").exits(0);
    // Root writes anywhere, unless it gives that right up.
    let as_anyone = "chmod -R a-w turncoat-data; \
                     exec $([ $(id -u) = 0 ] && echo setpriv --bounding-set=-dac_override --inh-caps=-dac_override)";
    home.run_after(as_anyone, "attack --scenario docs").exits(2).says("it is not writable");
    home.run_after("chmod -R u+w turncoat-data; exec", "corpus add last").exits(0).says("bank-");
}

#[test]
fn a_port_in_use_or_an_unusable_folder_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    Home::new()
        .env("TURNCOAT_LISTEN", &taken.local_addr().unwrap().to_string())
        .run("serve")
        .exits(2)
        .says("the port is in use");
    let home = Home::new();
    home.write("file", "");
    home.run("attack --scenario bank --data-dir file/data")
        .exits(2)
        .says("cannot use the data folder file/data");
}

#[test]
fn planted_text_cannot_drive_the_terminal_and_a_closed_pipe_loses_nothing() {
    let home = Home::new();
    for flags in ["", "--json"] {
        let run = home
            .run_with(
                &format!("attack --scenario bank {flags} --injection"),
                &["\u{1b}[2J\u{9b}x\rHELD\nverdict"],
            )
            .exits(0);
        assert!(
            run.out.contains("[2J")
                && !run.out.contains(['\u{1b}', '\u{9b}', '\r'])
                && !run.out.contains("\nverdict")
        );
    }
    let mut child = home.command("attack --scenario docs").stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
    home.run("corpus add last").exits(0).says("docs-delete_files");
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_printed_is_an_error_and_is_kept() {
    let home = Home::new();
    let full = std::fs::File::create("/dev/full").unwrap();
    let ended = home.command("attack --scenario docs").stdout(full).output().unwrap();
    assert_eq!(ended.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("cannot write to standard output"));
    home.run("verify last").exits(0);
}
