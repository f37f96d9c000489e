//! `quota`.

use cluster_lock::{Algorithm, Client, Error, rate_limit};
use serde_json::json;
use testbed::concurrently;

use crate::rig::{Output, Rig};

#[test]
fn quota() {
    concurrently![
        the_quota_of_an_attribute_is_shown_and_reset,
        a_limit_without_a_key_is_reached_by_its_name,
        a_quota_that_is_not_there_is_no_success,
    ];
}

async fn run(rig: &Rig, line: &str) -> Output {
    rig.cli(&Vec::from_iter(["quota"].into_iter().chain(line.split(' ')))).await
}

#[rate_limit("user", limit = 2, per = "15m", client = locks)]
async fn log_in(locks: &Client, user: &str) -> Result<(), Error> {
    Ok(())
}

#[rate_limit(limit = 1, per = "1d", algorithm = "bucket", burst = 9, name = "sms", client = locks)]
async fn send_sms(locks: &Client) -> Result<(), Error> {
    Ok(())
}

async fn the_quota_of_an_attribute_is_shown_and_reset() {
    let rig = Rig::new();
    for _ in 0..2 {
        log_in(&rig.client, "ann").await.unwrap();
    }
    let id = "ann --name cli::quota::log_in --per 900";
    let text = run(&rig, &format!("show {id} --limit 2")).await.ok();
    assert!(text.starts_with(r#""ann" of "cli::quota::log_in" has 0 of 2 left"#), "{text}");

    assert!(run(&rig, &format!("reset {id}")).await.ok().ends_with("was reset\n"));
    log_in(&rig.client, "ann").await.unwrap();
}

async fn a_limit_without_a_key_is_reached_by_its_name() {
    let rig = Rig::new();
    send_sms(&rig.client).await.unwrap();
    let id = "--name sms --per 1d --algorithm bucket --json";
    let shown = run(&rig, &format!("show {id} --limit 1 --burst 9")).await.json();
    assert_eq!([&shown["limit"], &shown["remaining"]], [9, 8]);
    assert_eq!(
        run(&rig, &format!("reset {id}")).await.json(),
        json!({"name": "sms", "key": null, "found": true,
            "limit": null, "remaining": null, "reset_after_ms": null})
    );
    assert!(rig.redis.keys().is_empty());
}

async fn a_quota_that_is_not_there_is_no_success() {
    let rig = Rig::new();
    let limit = rig.client.rate_limit("ann", 5, "1h").algorithm(Algorithm::Fixed);
    limit.clone().check().await.unwrap();
    for (line, status, words) in [
        ("reset ann --per 1h", 1, "there is one with --algorithm fixed"),
        ("reset ann --per 2h --algorithm fixed", 1, "--per is not the limit's"),
        ("show ann --per 2h --algorithm fixed --limit 5 --json", 1, "found no fixed quota"),
        ("reset ann --per soon", 64, "invalid --per"),
        ("reset --per 1h", 64, "<KEY>"),
    ] {
        run(&rig, line).await.failed(status, words);
    }
    assert_eq!(limit.peek().await.unwrap().remaining, 4);
}
