//! A process that holds locks on command, for tests to kill and freeze.
//!
//! It uses the global client, and reads one command a line:
//!
//! | command | answers |
//! | --- | --- |
//! | `["Plain", "key"]`, a [`Rule`] and a key | `entered FENCE`, and later `left`; or the error |
//! | `leave` | `writing`, from every body that is inside |
//! | `ping` | `pong` |

use cluster_lock::{Client, Error, fencing_token};
use testbed::Rule;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::Notify;

static LEAVE: Notify = Notify::const_new();

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut commands = BufReader::new(stdin()).lines();
    while let Ok(Some(command)) = commands.next_line().await {
        match command.as_str() {
            "leave" => LEAVE.notify_waiters(),
            "ping" => println!("pong"),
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
