//! `list` and `show`.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Lines, PipeReader};
use std::time::SystemTime;

use serde_json::json;
use testbed::{Process, concurrently, eventually_blocking, secs};

use crate::rig::{BINARY, Cli, Rig, status};

#[test]
fn list_and_show() {
    concurrently![
        nothing_held,
        every_kind_of_holder_is_listed,
        show_names_the_holder_and_the_waiters,
        text_cannot_command_the_terminal,
        a_full_disk_is_an_error,
    ];
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    let rows = table.lines();
    rows.map(|row| row.split_whitespace().collect()).collect()
}

async fn nothing_held() {
    let rig = Rig::new();
    let table = rig.cli(&["list"]).await.failed(0, "no held lock matches");
    assert_eq!(table.out, "");
    assert_eq!(rig.cli(&["list", "--json"]).await.json(), json!([]));
    assert_eq!(rig.cli(&["show", "a"]).await.ok(), "\"a\" is not held\n");
    assert_eq!(
        rig.cli(&["show", "a", "--json"]).await.json(),
        json!({"key": "a", "mode": null, "limit": null, "holders": [], "waiters": []})
    );
}

async fn every_kind_of_holder_is_listed() {
    let rig = Rig::new();
    let (client, pid) = (&rig.client, std::process::id().to_string());
    let reader = || client.lock("b:read").shared().acquire();
    let permit = client.concurrency_limit("c", 3).name("pdf").acquire();
    let _guards = (rig.take("b:one").await, reader().await, reader().await, permit.await);
    client.lock("d").at_least("1h").run(async {}).await.unwrap();
    rig.redis.run(&["SET", "cluster-lock:a", "x", "EX", "100"]);

    let table = rig.cli(&["list"]).await.ok();
    let rows = cells(&table);
    let starts: Vec<_> = rows.iter().map(|row| row[..2].join(" ")).collect();
    assert_eq!(
        starts.join(", "),
        "KEY MODE, a plain, b:one plain, b:read shared, b:read shared, c permit, d plain"
    );
    assert_eq!(rows[2][4..6], [&pid, "tester"], "{table}");
    for words in ["(another library)", "permit of pdf", "(finished)"] {
        assert!(table.contains(words), "{table}");
    }

    let locks = rig.cli(&["list", "?", "--json"]).await.json();
    assert_eq!(locks.as_array().unwrap().len(), 3);
    assert_eq!(locks[0]["holders"][0]["pid"], json!(null));
    assert_eq!([&locks[1]["mode"], &locks[1]["limit"]], ["permits", "pdf"]);
    assert_eq!(locks[2]["holders"][0]["finished"], true);
}

async fn show_names_the_holder_and_the_waiters() {
    let rig = Rig::new();
    let before = SystemTime::now() - secs(1);
    let holder = rig.job(&["--name", "backup"], "echo in; read _");
    holder.until("in").await;
    let waiter = rig.job(&[], "true");
    rig.until_waited_for("job").await;
    let pids = [&holder, &waiter].map(|job| job.process.pid());

    let lock = rig.cli(&["show", "job", "--json"]).await.json();
    let (held, waits) = (&lock["holders"][0], &lock["waiters"][0]);
    assert_eq!([&held["pid"], &waits["pid"]], pids);
    assert_eq!([&held["name"], &waits["name"]], ["backup", "sh"]);
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert_eq!(held["host"], host.trim());
    let since = humantime::parse_rfc3339(held["since"].as_str().unwrap()).unwrap();
    assert!((before..SystemTime::now()).contains(&since));
    assert!((1..=30_000).contains(&held["expires_in_ms"].as_u64().unwrap()));

    let text = rig.cli(&["show", "job"]).await.ok();
    let rows = cells(&text);
    assert_eq!([rows[2][0], rows[3][0]], ["holder", "waiter"], "{text}");
    assert_eq!([rows[2][3], rows[3][3]], pids.map(|pid| pid.to_string()));
}

async fn text_cannot_command_the_terminal() {
    const TEXT: &str = "it's\x1b[2J\n\r\t\x7f\u{9b}\u{202e}\\店🔒";
    let rig = Rig::new();
    let _guard = rig.client.lock(TEXT).name(TEXT).acquire().await.unwrap();

    let table = rig.cli(&["list"]).await.ok();
    let escaped = r"it's\u{1b}[2J\n\r\t\u{7f}\u{9b}\u{202e}\\店🔒";
    assert_eq!([cells(&table)[1][0], cells(&table)[1][5]], [escaped; 2]);
    let lock = rig.cli(&["show", TEXT, "--json"]).await.json();
    assert_eq!([&lock["key"], &lock["holders"][0]["name"]], [TEXT; 2]);

    for args in [
        &["list", "--json"][..],
        &["list", &format!("{TEXT}?")],
        &["show", TEXT],
        &["run", TEXT, "--timeout", "0", "--", "true"],
        &["run", "job", "--", TEXT],
        &["revoke", TEXT],
        &[TEXT],
    ] {
        let output = rig.cli(args).await;
        let text = output.out + &output.err;
        let obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
        assert!(text.contains("it") && !text.contains(obeyed), "{text:?}");
    }
}

async fn a_full_disk_is_an_error() {
    let rig = Rig::new();
    let line = format!("exec '{BINARY}' list --json >/dev/full");
    let mut shell = Cli::spawn(&mut rig.program(&["sh", "-c", &line]));
    shell.end().await.failed(71, "cannot write the output");
}

#[tokio::test]
async fn a_hundred_thousand_locks_stream_in_bounded_memory() {
    const COPY: &str = "
        local value = redis.call('GET', KEYS[1])
        for i = 1, 100000 do redis.call('SET', KEYS[1] .. ':' .. i, value, 'EX', 600) end";
    let rig = Rig::new();
    let guard = rig.take("many").await;
    rig.redis.run(&["EVAL", COPY, "1", "cluster-lock:many"]);
    guard.release().await.unwrap();

    std::thread::scope(|scope| {
        for args in [&["list"][..], &["list", "--json"]] {
            let rig = &rig;
            scope.spawn(move || {
                streams(rig, args);
                let (mut process, mut lines) = piped(rig, args);
                lines.next().unwrap().unwrap();
                drop(lines);
                assert_succeeds(&mut process);
            });
        }
    });
    assert_eq!(rig.redis.calls("keys"), 0);
    assert!(rig.redis.calls("scan") >= 100, "it is read in pages");
}

fn streams(rig: &Rig, args: &[&str]) {
    let (mut process, lines) = piped(rig, args);
    let (mut seen, mut peaks) = (HashSet::new(), Vec::new());
    for line in lines {
        let line = line.unwrap();
        let Some((_, rest)) = line.split_once("many:") else {
            continue;
        };
        let number: u32 = rest.split([' ', '"']).next().unwrap().parse().unwrap();
        // The rest is more than a pipe holds, so the process is still there.
        if seen.insert(number) && [5_000, 95_000].contains(&seen.len()) {
            let peak = status(process.pid(), "VmHWM").unwrap();
            peaks.push(peak.parse::<u32>().unwrap());
        }
    }
    assert_succeeds(&mut process);
    assert_eq!(seen.len(), 100_000);
    println!("peak memory of {args:?} after 5,000 and 95,000 locks: {peaks:?} kB");
    assert!(peaks[1] < peaks[0] + 4_000 && peaks[1] < 50_000, "{peaks:?}");
}

fn piped(rig: &Rig, args: &[&str]) -> (Process, Lines<BufReader<PipeReader>>) {
    let (reader, writer) = io::pipe().unwrap();
    let process = Process::spawn(rig.program(&[BINARY]).args(args).stdout(writer));
    (process, BufReader::new(reader).lines())
}

fn assert_succeeds(process: &mut Process) {
    eventually_blocking("it ends", || process.exit_status().is_some());
    assert!(process.exit_status().unwrap().success());
}
