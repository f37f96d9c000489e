
-- Appends the time and some requests to the log of each quota, and gives the logs in that order.
-- No resource may be named twice, and they must be sorted, which rules out deadlocks.
create or replace procedure cluster_lock.append(
    resources bytea[], requests bytea[], lifetimes bigint[], out logs bytea[]
) language plpgsql as $$
declare
    settings text;
    now bigint;
begin
    commit;
    set transaction isolation level read committed;
    settings := cluster_lock.configure(durable => false);
    now := cluster_lock.clock();
    with written as (
        insert into cluster_lock.quotas as q (resource, log, expires)
        select resource, 'T'::bytea || int8send(now) || request, now + lifetime
        from unnest(resources, requests, lifetimes) as j (resource, request, lifetime)
        on conflict (resource) do update
        set log = case when q.expires > now then q.log else '' end || excluded.log,
            expires = greatest(q.expires, excluded.expires)
        returning resource, log
    ) select array_agg(log order by resource) into logs from written;
    commit;
end $$;

-- Replaces the start of each log by a snapshot of its effect, unless another client has done so.
create or replace procedure cluster_lock.compact(resources bytea[], starts bytea[], snapshots bytea[])
language plpgsql as $$
declare
    settings text;
begin
    commit;
    set transaction isolation level read committed;
    settings := cluster_lock.configure(durable => false);
    for n in 1 .. cardinality(resources) loop
        update cluster_lock.quotas set log = snapshots[n] || substr(log, length(starts[n]) + 1)
        where resource = resources[n] and substr(log, 1, length(starts[n])) = starts[n];
    end loop;
    commit;
end $$;
