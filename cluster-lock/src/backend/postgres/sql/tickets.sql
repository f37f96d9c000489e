
-- The functions on one resource. Their caller holds its advisory lock.

create or replace function cluster_lock.fits(key bytea, wanted bigint) returns boolean
language plpgsql as $$ begin
    return (
        select case wanted when 0 then coalesce(max(max), 0) = 0 else count(*) < wanted end
        from cluster_lock.tickets where resource = key and state not in ('waiting', 'tombstone')
    );
end $$;

-- Has a waiter ask again. One without an inbox polls.
create or replace function cluster_lock.wake(waiter cluster_lock.tickets) returns void
language plpgsql as $$ begin
    if waiter.inbox is not null then
        perform pg_notify(waiter.inbox, encode(waiter.token || waiter.resource, 'hex'));
    end if;
end $$;

-- Hands the resource to those at the head of the queue that fit, and tells whether others are left.
-- A waiter may have died, so it holds only until its place would have expired, unless it asks again.
create or replace function cluster_lock.serve(key bytea, now bigint) returns boolean
language plpgsql as $$
declare
    waiter cluster_lock.tickets;
begin
    delete from cluster_lock.tickets where resource = key and expires <= now;
    for waiter in
        select * from cluster_lock.tickets where resource = key and state = 'waiting' order by arrived
    loop
        if not cluster_lock.fits(key, waiter.max) then
            return true;
        end if;
        update cluster_lock.tickets set state = 'held', arrived = now
        where (resource, token, state) = (key, waiter.token, 'waiting');
        perform cluster_lock.wake(waiter);
    end loop;
    return false;
end $$;

-- The answer is 1 for a grant, 0 if the key is marked done, or minus the time until the next ask.
create or replace function cluster_lock.acquire(
    job record, channel text, now bigint, out answer bigint, out holder bytea
) language plpgsql as $$
declare
    -- A waiter asks again this often, and its place lasts three times as long.
    check_in constant bigint := 500000;
    others_wait boolean := cluster_lock.serve(job.resource, now);
    states text[];
    rival record;
    ahead bigint;
begin
    select coalesce(array_agg(state), '{}') into states from cluster_lock.tickets
    where resource = job.resource and token = job.token;
    if not states <@ '{waiting, held}' then
        answer := -check_in;
        return;
    elsif 'held' = any(states) or not others_wait and cluster_lock.fits(job.resource, job.max) then
        insert into cluster_lock.tickets as t (resource, token, state, max, label, arrived, expires)
        values (job.resource, job.token, 'held', job.max, job.label, now, now + job.amount)
        on conflict (resource, token, state)
        do update set expires = greatest(t.expires, excluded.expires), label = excluded.label;
        answer := 1;
        return;
    end if;

    select state, label, arrived, expires into rival from cluster_lock.tickets
    where resource = job.resource and state not in ('waiting', 'tombstone') order by expires limit 1;
    -- No message follows when a lease expires.
    answer := case rival.state when 'done' then 0 else -least(check_in, rival.expires - now + 1000) end;
    holder := rival.label;
    if job.verb = 'try' or answer = 0 then
        return;
    end if;

    insert into cluster_lock.tickets (resource, token, state, max, label, inbox, arrived, expires)
    values (job.resource, job.token, 'waiting', job.max, job.label, channel,
            cluster_lock.clock(), now + 3 * check_in)
    on conflict (resource, token, state) do update set expires = excluded.expires, inbox = channel
    returning (
        select count(*) from cluster_lock.tickets as other
        where other.resource = job.resource and other.state = 'waiting' and other.arrived < tickets.arrived
    ) into ahead;
    if channel is null then
        -- A waiter that polls must be quick when its turn comes, and need not be while one holder stays.
        answer := greatest(answer, -check_in / 2, -greatest(2000 * (ahead + 1), (now - rival.arrived) / 4));
    end if;
end $$;

-- Gives up a lease or a place in the queue, and tells whether it was a lease.
create or replace function cluster_lock.release(job record, now bigint) returns boolean
language plpgsql as $$
declare
    gone cluster_lock.tickets;
    was_held boolean;
begin
    delete from cluster_lock.tickets
    where resource = job.resource and token = job.token and state in ('waiting', 'held', 'revoked')
    returning * into gone;
    was_held := found and gone.state <> 'waiting' and gone.expires > now;
    if was_held and job.amount > 0 then
        insert into cluster_lock.tickets (resource, token, state, max, label, arrived, expires, cooldown_ends)
        values (job.resource, job.token, case job.verb when 'finish' then 'done' else 'kept' end,
                gone.max, gone.label, gone.arrived, now + job.amount, now + job.cooldown);
        -- The waiters have to learn when the key expires, or that it is done.
        perform cluster_lock.wake(t) from cluster_lock.tickets as t
        where resource = job.resource and state = 'waiting';
    end if;
    if job.tombstone then
        insert into cluster_lock.tickets (resource, token, state, expires)
        values (job.resource, job.token, 'tombstone', now + 10000000)
        on conflict (resource, token, state) do update set expires = excluded.expires;
    end if;
    perform cluster_lock.serve(job.resource, now);
    return was_held;
end $$;

-- The answer is a fencing token, or 0 if the ticket does not hold its resource. The clock keeps
-- tokens rising where a promoted standby has missed the last of them.
create or replace function cluster_lock.next_token(job record, now bigint) returns bigint
language plpgsql as $$
declare
    answer bigint;
begin
    insert into cluster_lock.fence (last_token)
    select greatest(now, job.amount) from cluster_lock.tickets
    where resource = job.resource and token = job.token and state in ('held', 'revoked') and expires > now
    on conflict (only_row) do update set last_token = greatest(fence.last_token + 1, excluded.last_token)
    returning last_token into answer;
    return coalesce(answer, 0);
end $$;
