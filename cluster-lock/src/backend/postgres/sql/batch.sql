
-- Carries out a batch of requests on tickets. Job n is element n of each array.
--
--   verb            amount           answer
--   try, queue      the lease        see `acquire`; null during a restart pause
--   check, renew    the time to last 1 if the ticket holds its resource, or else 0
--   release, finish the time to keep the same; `finish` marks the key done
--   fence           the least token  see `next_token`
--   revoke, clear                    1
create or replace procedure cluster_lock.run_batch(
    connection bigint, channel text, durable boolean, inout pause bigint,
    verbs text[], resources bytea[], tokens bytea[], maxes bigint[], amounts bigint[],
    cooldowns bigint[], tombstones boolean[], labels bytea[],
    out answers bigint[], out holders bytea[]
) language plpgsql as $$
declare
    acquires constant boolean := verbs && '{try, queue}';
    settings text;
    now bigint;
    opens bigint;
    -- The jobs that need no more than the first statements below, which are most.
    served integer[] := '{}';
    job record;
    outcome record;
begin
    -- Each statement must see what was committed while this waited for its locks.
    if current_setting('transaction_isolation') <> 'read committed' then
        commit;
        set transaction isolation level read committed;
    end if;
    -- A primary that has lost its synchronous standbys may have been replaced by one of them.
    durable := durable
        or current_setting('synchronous_standby_names') <> '' and (acquires or verbs && '{check, renew}');
    settings := cluster_lock.configure(durable);
    -- A session that waits for a standby does not notice that its client has given up and dialled again.
    if not pg_try_advisory_xact_lock(connection) then
        raise lock_not_available using message = 'an earlier commit still waits for the disk or a standby';
    end if;
    -- Taking the locks in one order rules out deadlocks.
    perform pg_advisory_xact_lock(1668047723, hash)
    from (select distinct hashtext(encode(unnest(resources), 'hex')) as hash order by 1) as hashes;
    -- The marker is outdated when the server is started, and when the tickets are truncated. The join
    -- locks the tickets, so that they cannot be truncated between this look and a grant.
    if acquires and pause > 0 then
        select opens_at into opens from cluster_lock.marker left join cluster_lock.tickets on false
        where booted = pg_postmaster_start_time() and file = pg_relation_filenode('cluster_lock.tickets');
        if not found then
            insert into cluster_lock.marker (booted, file, opens_at)
            values (pg_postmaster_start_time(), pg_relation_filenode('cluster_lock.tickets'), cluster_lock.clock() + pause)
            on conflict (only_row) do update set (booted, file, opens_at) = (excluded.booted, excluded.file, excluded.opens_at)
            returning opens_at into opens;
        end if;
    end if;
    now := cluster_lock.clock();
    pause := greatest(opens - now, 0);

    -- `offset 0` makes a subquery one index lookup for each job, whatever the statistics say.
    if 'release' = any(verbs) then
        with freed as (
            delete from cluster_lock.tickets as t
            using unnest(array_positions(verbs, 'release')) as n, lateral (
                select ctid from cluster_lock.tickets
                where (resource, token, state) = (resources[n], tokens[n], 'held') and expires > now offset 0
            ) as own
            where t.ctid = own.ctid and amounts[n] = 0 and not tombstones[n] and not exists (
                select from cluster_lock.tickets where resource = resources[n] and state = 'waiting' offset 0
            )
            returning n
        ) select array(select n from freed) into served;
    end if;
    if 'check' = any(verbs) then
        served := served || array(
            select n from unnest(array_positions(verbs, 'check')) as n where exists (
                select from cluster_lock.tickets
                where (resource, token, state) = (resources[n], tokens[n], 'held') and expires > now + amounts[n]
                offset 0
            )
        );
    end if;
    if acquires and pause = 0 then
        with unused as (
            select distinct on (resources[n]) n from generate_subscripts(verbs, 1) as n
            where verbs[n] in ('try', 'queue')
                and not exists (select from cluster_lock.tickets where resource = resources[n] offset 0)
        ), taken as (
            insert into cluster_lock.tickets (resource, token, state, max, label, arrived, expires)
            select resources[n], tokens[n], 'held', maxes[n], labels[n], now, now + amounts[n] from unused
        ) select served || array(select n from unused) into served;
    end if;

    answers := array_fill(1::bigint, array[cardinality(verbs)]);
    holders := array_fill(null::bytea, array[cardinality(verbs)]);
    if cardinality(served) is distinct from cardinality(verbs) then
        for job in
            select * from unnest(verbs, resources, tokens, maxes, amounts, cooldowns, tombstones, labels)
                with ordinality as j (verb, resource, token, max, amount, cooldown, tombstone, label, n)
            where array_position(served, n::integer) is null
        loop
            if job.verb in ('try', 'queue') and pause > 0 then
                answers[job.n] := null;
            elsif job.verb in ('try', 'queue') then
                outcome := cluster_lock.acquire(job, channel, now);
                answers[job.n] := outcome.answer;
                holders[job.n] := outcome.holder;
            elsif job.verb in ('release', 'finish') then
                answers[job.n] := cluster_lock.release(job, now)::integer;
            elsif job.verb in ('check', 'renew') then
                update cluster_lock.tickets
                set expires = greatest(expires, now + job.amount), label = coalesce(job.label, label)
                where (resource, token, state) = (job.resource, job.token, 'held') and expires > now;
                answers[job.n] := found::integer;
            elsif job.verb = 'fence' then
                answers[job.n] := cluster_lock.next_token(job, now);
            elsif job.verb = 'revoke' then
                update cluster_lock.tickets set state = 'revoked'
                where (resource, token, state) = (job.resource, job.token, 'held');
            elsif job.verb = 'clear' then
                update cluster_lock.tickets set state = 'kept', expires = least(expires, cooldown_ends)
                where resource = job.resource and token = job.token and state in ('kept', 'done');
                perform cluster_lock.serve(job.resource, now);
            end if;
        end loop;
    end if;

    -- A commit waits only if its transaction has written, so one row is written for that purpose.
    if durable then
        insert into cluster_lock.tickets (resource, token, state, expires)
        values ('', int8send(connection), 'tombstone', now)
        on conflict (resource, token, state) do update set expires = now;
    end if;
    commit;
end $$;
