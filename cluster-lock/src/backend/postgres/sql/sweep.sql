
-- Deletes the rows that have expired, if it is time to. It reads whole tables, since an index on
-- the expiry would slow every call down. So it rests for 50 times as long as it took.
create or replace procedure cluster_lock.sweep() language plpgsql as $$
declare
    -- Pages in one transaction. Its row locks hold calls up, but it never waits for theirs.
    step constant bigint := 128;
    started constant bigint := cluster_lock.clock();
    settings text;
    name regclass;
begin
    commit;
    set transaction isolation level read committed;
    settings := cluster_lock.configure(durable => false);
    -- If this sweep is cut short, the next is due after a minute.
    insert into cluster_lock.marker (sweep_at) values (started + 60000000)
    on conflict (only_row) do update set sweep_at = excluded.sweep_at where marker.sweep_at <= started;
    if found then
        foreach name in array '{cluster_lock.tickets, cluster_lock.quotas}'::regclass[] loop
            for page in 0 .. pg_relation_size(name) / current_setting('block_size')::bigint by step loop
                execute format(
                    'delete from %s where ctid = any(array(
                        select ctid from %1$s where ctid >= $1 and ctid < $2 and expires <= $3 for update skip locked
                    ))', name
                ) using format('(%s,0)', page)::tid, format('(%s,0)', page + step)::tid, started;
                commit and chain;
                settings := cluster_lock.configure(durable => false);
            end loop;
        end loop;
        update cluster_lock.marker
        set sweep_at = started + greatest(4000000, 50 * (cluster_lock.clock() - started));
    end if;
    commit;
end $$;
