-- What cluster-lock keeps in PostgreSQL, format version 1. It is safe to run this again.
-- A client runs it only if something is missing, so a procedure that changes gets a new name.
--
-- A role that does not own these objects needs:
--     grant usage on schema cluster_lock to ROLE;
--     grant select, insert, update, delete on all tables in schema cluster_lock to ROLE;
--
-- Times are microseconds, and moments count from 1970 by the server's clock.

do $$ begin
    -- `if not exists` would ask for the right to create schemas even when this one is there.
    if not exists (select from pg_namespace where nspname = 'cluster_lock') then
        create schema cluster_lock;
    end if;
end $$;

-- A row for each attempt on a lock or a permit. One that has expired counts as absent.
create table if not exists cluster_lock.tickets (
    expires bigint not null,
    arrived bigint not null default 0,
    -- How many may hold the resource with this ticket, itself included. 0 is for a shared lock.
    max bigint not null default 0,
    -- A revocation does not free a kept key before this.
    cooldown_ends bigint not null default 0,
    resource bytea,
    token bytea,
    -- waiting, held, revoked (held, but not renewable), kept (for a call that has ended),
    -- done (kept, and nobody is to wait for it), or tombstone (the token must not acquire again).
    state text collate "C",
    label bytea,
    -- The channel on which a waiter listens.
    inbox text,
    primary key (resource, token, state)
);

-- The requests on each quota, in order. Clients work out the answers from them.
create table if not exists cluster_lock.quotas (
    expires bigint not null,
    resource bytea primary key,
    log bytea not null
) with (toast_tuple_target = 8160);

create table if not exists cluster_lock.fence (
    only_row boolean primary key default true check (only_row),
    last_token bigint not null
);

-- A crash and a promotion empty an unlogged table, which tells clients that leases may be lost.
create unlogged table if not exists cluster_lock.marker (
    only_row boolean primary key default true check (only_row),
    -- When the server was started, and the file of the tickets.
    booted timestamptz,
    file oid,
    opens_at bigint not null default 0,
    sweep_at bigint not null default 0
);

create or replace function cluster_lock.clock() returns bigint language sql as $$
    select (date_part('epoch', clock_timestamp()) * 1e6)::bigint
$$;

-- Every procedure calls this first, and ends with a commit of its own.
-- So no lock is held while the server waits for the client, which may be frozen.
create or replace function cluster_lock.configure(durable boolean) returns text language sql as $$
    select set_config('synchronous_commit', case when durable then 'on' else 'off' end, true)
        || set_config('lock_timeout', '1s', true)
        -- The client must hear of it if a wait for a standby is cancelled.
        || set_config('client_min_messages', 'warning', true)
        -- The tables are often empty when they are analysed, and full a moment later.
        || set_config('enable_seqscan', 'off', true)
        || set_config('enable_bitmapscan', 'off', true)
        || set_config('jit', 'off', true)
        || set_config('plan_cache_mode', 'force_generic_plan', true)
$$;
