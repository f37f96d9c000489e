//! A process that holds locks on command, for tests to kill and freeze.
//!
//! It uses the global client, and reads one command a line:
//!
//! | command | answers |
//! | --- | --- |
//! | `["Plain", "key"]`, a [`Rule`] and a key | `entered FENCE`, and later `left`; or the error |
//! | `leave` | `writing`, from every body that is inside |
//! | `ping` | `pong` |
//! | `guard KEY` | `holding`, with a guard that is never dropped |
//! | `graceful` | `ready`; on SIGTERM it then shuts down with no grace, says `down` and returns |
//! | `return`, `panic`, `exit` | nothing: the process ends in that way |

use cluster_lock::{Client, Error, fencing_token};
use testbed::Rule;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

static LEAVE: Notify = Notify::const_new();

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut commands = BufReader::new(stdin()).lines();
    while let Ok(Some(command)) = commands.next_line().await {
        match command.as_str() {
            "leave" => LEAVE.notify_waiters(),
            "ping" => println!("pong"),
            "graceful" => {
                let mut terminate = signal(SignalKind::terminate()).expect("a signal handler");
                println!("ready");
                terminate.recv().await;
                cluster_lock::shutdown(0).await;
                return println!("down");
            }
            "return" => return,
            "panic" => panic!("as it was told to"),
            "exit" => std::process::exit(0),
            command if let Some(key) = command.strip_prefix("guard ") => {
                let client = Client::global().expect("a client");
                std::mem::forget(client.lock(key).acquire().await.expect("a guard"));
                println!("holding");
            }
            call => {
                let (rule, key) = serde_json::from_str(call).expect("a rule and a key");
                tokio::spawn(async move {
                    match hold(rule, key).await {
                        Ok(()) => println!("left"),
                        Err(error) => println!("{error:?}"),
                    }
                });
            }
        }
    }
}

async fn hold(rule: Rule, key: String) -> Result<(), Error> {
    let body = async {
        println!("entered {}", fencing_token().await?);
        LEAVE.notified().await;
        println!("writing");
        Ok(())
    };
    rule.on(Client::global()?, &key).run(body).await?
}
