//! The schema: who creates it, and under which rights and settings.

use cluster_lock::POSTGRES_SCHEMA;

use crate::rig::*;

#[test]
fn the_schema_is_set_up() {
    in_databases![
        a_role_that_may_not_create_it_is_told_the_command,
        the_documented_grants_are_enough,
        the_owner_of_a_database_needs_nothing_else,
        running_the_sql_again_loses_nothing,
        it_is_created_again_under_a_live_client,
        it_stays_in_its_own_schema,
        the_default_isolation_does_not_matter,
    ];
}

#[tokio::test]
async fn twenty_processes_set_it_up_together() {
    let server = PostgresServer::start();
    let pooler = PgBouncer::start(&server);
    // Half of them come through PgBouncer, where a session's advisory lock would be of no use.
    let mut actors =
        Vec::from_iter([server.url(), pooler.url()].iter().cycle().take(20).map(|url| {
            actor!([("CLUSTER_LOCK_URL", url.as_str()), ("CLUSTER_LOCK_RESTART_PAUSE", "off")])
        }));
    for actor in &mut actors {
        assert_eq!(actor.ask("ping").await, "pong");
    }
    // This holds them at the start line, or the first could be done before the second begins.
    let database = server.database("postgres");
    let starter = database.connect().await;
    starter.batch_execute("BEGIN; CREATE SCHEMA cluster_lock").await.unwrap();
    actors.iter().for_each(|actor| actor.call(Rule::Permit(20), "key"));
    let waiting = "(SELECT FROM pg_locks WHERE NOT granted LIMIT 10) AS waiting";
    until_count(&database, waiting, 10).await;
    starter.batch_execute("ROLLBACK").await.unwrap();
    join_all(actors.iter_mut().map(Actor::entered)).await;

    assert!(!Rule::Permit(20).on(&client(server.url()), "key").is_free().await);
    assert_eq!(database.count("cluster_lock.fence"), 1);
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

/// Adds a role with no rights. Returns its name, which is that of the database, and its URL.
fn role(database: &Database) -> (&str, String) {
    let name = database.name();
    database.sql(&format!("CREATE ROLE {name} LOGIN"));
    (name, format!("postgres://{name}:secret@{}/{name}", database.addr()))
}

async fn a_role_that_may_not_create_it_is_told_the_command(database: Database) {
    let (_, url) = role(&database);
    assert_misconfigured(unpaused(&url), &["cluster-lock schema"]).await;
    let quota = client(&url).rate_limit("key", 1, 60).check().await;
    assert!(assert_error!(quota, Config).to_string().contains("cluster-lock schema"));
    assert_eq!(database.count("pg_namespace WHERE nspname = 'cluster_lock'"), 0);

    database.sql(POSTGRES_SCHEMA);
    assert_misconfigured(unpaused(&url), &["permission denied"]).await;
}

async fn the_documented_grants_are_enough(database: Database) {
    let (role, url) = role(&database);
    let app = at(&url).build().unwrap();
    assert_error!(app.lock("key").run(forbidden()).await, Config);

    database.sql(POSTGRES_SCHEMA);
    let page = include_str!("../../../docs/postgres.md");
    for grant in page.split('\'').filter(|quoted| quoted.starts_with("grant ")) {
        database.sql(&grant.replace("to shop", &format!("to {role}")));
    }
    assert_everything_works(&connected(at(url)).await).await;
    until_count(&database, "cluster_lock.tickets", 0).await;
    assert!(is_free(&app, "key").await, "a client that was refused recovers");
}

async fn the_owner_of_a_database_needs_nothing_else(database: Database) {
    let (role, url) = role(&database);
    database.sql(&format!("ALTER DATABASE {role} OWNER TO {role}"));
    assert_everything_works(&client(url)).await;
}

async fn running_the_sql_again_loses_nothing(database: Database) {
    let app = connected(unpaused(database.url())).await;
    let (guard, before) = (take(&app, "key").await, token(&app).await);
    database.sql(POSTGRES_SCHEMA);
    assert!(!is_free(&client(database.url()), "key").await);
    assert!(token(&app).await > before);
    guard.release().await.unwrap();
}

async fn it_is_created_again_under_a_live_client(database: Database) {
    let app = client(database.url());
    assert_everything_works(&app).await;
    let before = token(&app).await;
    database.sql("DROP SCHEMA cluster_lock CASCADE");
    assert!(app.rate_limit("key", 5, "1m").check().await.unwrap().counted);
    database.sql("DROP SCHEMA cluster_lock CASCADE");
    assert_everything_works(&app).await;
    assert!(token(&app).await > before);
}

async fn it_stays_in_its_own_schema(database: Database) {
    database.sql("CREATE TABLE tickets AS SELECT 'ours'; CREATE TABLE quotas AS SELECT 'too'");
    assert_everything_works(&client(database.url())).await;
    assert_eq!(database.sql("SELECT * FROM tickets, quotas"), "ours|too");
    assert_eq!(database.count("pg_class WHERE relnamespace = 'public'::regnamespace"), 2);
    assert_eq!(database.count("pg_proc WHERE pronamespace = 'public'::regnamespace"), 0);
}

/// Under one snapshot for a whole call, a rival's grant would go unseen.
async fn the_default_isolation_does_not_matter(database: Database) {
    for level in ["serializable", "repeatable read"] {
        let name = database.name();
        database.sql(&format!("ALTER DATABASE {name} SET default_transaction_isolation='{level}'"));
        let (clients, room) = ([(); 3].map(|()| client(database.url())), Room::default());
        let admitted = join_all(clients.iter().map(async |client| {
            let mut admitted = 0;
            for _ in 0..20 {
                let body = room.during(async { (fencing_token().await, sleep(ms(1)).await).0 });
                client.lock(level).timeout(PATIENCE).run(body).await.unwrap().unwrap();
                match client.rate_limit(level, 30, "1d").check().await {
                    Ok(quota) => admitted += u32::from(quota.counted),
                    refused => drop(assert_error!(refused, RateLimited)),
                }
            }
            admitted
        }));
        assert_eq!((admitted.await.iter().sum::<u32>(), room.peak()), (30, 1), "under {level}");
    }
}
