//! Compiles the Rust code in the README and the docs, and runs what is not `no_run`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    client: "docs/client.md",
    from_spring: "docs/from-spring.md",
    http: "docs/http.md",
    keys: "docs/keys.md",
    operating: "docs/operating.md",
    options: "docs/options.md",
    postgres: "docs/postgres.md",
    rate_limits: "docs/rate-limits.md",
    recipes: "docs/recipes.md",
    redis: "docs/redis.md",
    testing: "docs/testing.md",
    zookeeper: "docs/zookeeper.md",
}
