-- What a pass is told of its run.

-- The cursor of a step or, since they have names of their own, of all the waits for a signal.
CREATE OR REPLACE FUNCTION pgrelay_flow._pile(p_kind text, p_name text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT '<' || pg_catalog.hashtextextended(p_name COLLATE "C", (p_kind = 'wait_for')::integer)::pg_catalog.text || '>'
$$;

-- A cancelled step is shown as pending until the function waits for one, so that _obey() learns where RF002 is raised.
-- It is 'unbegun' if it has no items, and then raises even in spawn().
CREATE OR REPLACE FUNCTION pgrelay_flow._card_status(r pgrelay_flow.runs, s pgrelay_flow.steps) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN s.status <> 'cancelled' THEN s.status WHEN r.cancel = 'due' THEN 'pending' WHEN s.goal IS NULL THEN 'unbegun' ELSE s.status END
$$;

-- A step must not share a transaction in a cancelled run, or in an event whose backend has died, perhaps of a shared step. Nor if
-- it could not simply be added: because retry() has left a row for it, or because the limit of steps is near.
CREATE OR REPLACE FUNCTION pgrelay_flow._read_deck(r pgrelay_flow.runs) RETURNS pgrelay_flow._deck
LANGUAGE plpgsql AS $$
DECLARE
    d pgrelay_flow._deck;
    s record;
BEGIN
    SELECT r.id, r.input, '{}'::pgrelay_flow._stack[], (SELECT 1 FROM pgrelay_flow.steps WHERE run_id = r.id LIMIT 1),
           CASE WHEN NOT EXISTS (SELECT FROM pgrelay_flow.cancels WHERE run_id = r.id) AND NOT EXISTS (
               SELECT FROM pgrelay.suspects WHERE queue_id = nullif(current_setting('pgrelay.event', true), '')::bigint) THEN r.channel_key END,
           ARRAY(SELECT mark FROM pgrelay_flow.quick_steps WHERE channel_key = r.channel_key LIMIT 16)
    INTO d;
    IF d.last IS NULL THEN
        RETURN d;
    END IF;
    FOR s IN
        SELECT pgrelay_flow._pile(kind, name) AS pile, max(n) AS last, bool_or(status = 'again' OR n > 980) AS bars_sharing,
               array_agg(ROW(n, pgrelay_flow._card_status(r, t), result, error)::pgrelay_flow._card ORDER BY n)
                   FILTER (WHERE status <> 'again') AS cards
        FROM pgrelay_flow.steps t WHERE run_id = r.id GROUP BY 1
    LOOP
        d.last := greatest(d.last, s.last);
        IF s.bars_sharing THEN
            d.shares_key := NULL;
        END IF;
        IF s.cards IS NOT NULL THEN
            d.stacks := d.stacks || ROW(s.pile, s.cards)::pgrelay_flow._stack;
        END IF;
    END LOOP;
    RETURN d;
END $$;
