-- WHEN OTHERS also catches a conflict, a lock timeout or a write in the function, and its handler would then undo
-- good work. Nothing tells a step function which error that was. So where a handler may be running, the pass is made again,
-- and carried on past the step. The command stands if that pass asks for the same step, and does not end in such an error.

-- Errs towards true.
CREATE OR REPLACE FUNCTION pgrelay_flow._has_handler(p_source text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$ SELECT pg_catalog.replace(pg_catalog.lower(p_source), 'raise exception', '') LIKE '%exception%when%' $$;

-- Whether an error's context names a function of the user's that has a handler.
CREATE OR REPLACE FUNCTION pgrelay_flow._names_handler(p_frames text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_proc p
        WHERE p.proname = ANY (ARRAY(SELECT coalesce(m[1], m[2])::name FROM regexp_matches(p_frames, E'"([^"\n]+)"[(]|([^ \n."(]+)[(]', 'g') m))
          AND p.pronamespace NOT IN ('pgrelay'::regnamespace, 'pgrelay_flow'::regnamespace) AND pgrelay_flow._has_handler(p.prosrc));
END $$;

-- Whether to go on as if a step had ended. Only under PERFORM, where its result cannot matter.
CREATE OR REPLACE FUNCTION pgrelay_flow._pretend(p_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    v_pretended refcursor := 'pgrelay_flow.pretended';
    v_count     integer;
    v_context   pg_catalog.text;
BEGIN
    FETCH v_pretended INTO v_count;
    IF v_count = 1 AND p_name <> pg_catalog.current_setting('pgrelay_flow.rehearsing') THEN
        PERFORM pgrelay_flow._stop('40000', 'two passes disagree');
    END IF;
    GET DIAGNOSTICS v_context = PG_CONTEXT;
    -- The frame after that of _step(). Only its signature is sure: the words vary with lc_messages and the version.
    RETURN v_count <= 10 AND pg_catalog.substring(v_context,
        E'(?n)\\m_step"?\\("?text.*\\n(?:(?!.*PL/pgSQL).*\\n)*(.*PL/pgSQL.*)') LIKE '%PERFORM%';
END $$;

-- Returns the command, which may be doomed, or the failure that lies behind it.
CREATE OR REPLACE FUNCTION pgrelay_flow._rehearse(d pgrelay_flow._deck, p_function text, c pgrelay_flow._command) RETURNS pgrelay_flow._command
LANGUAGE plpgsql AS $$
DECLARE
    v_pretended refcursor := 'pgrelay_flow.pretended';
    v_count     integer;
    v_end       pgrelay_flow._command;
    v_names     pg_catalog.text[];
BEGIN
    OPEN v_pretended FOR SELECT pg_catalog.generate_series(1, 100);
    PERFORM pg_catalog.set_config('pgrelay_flow.rehearsing', c.step, true);
    v_end := pgrelay_flow._replay(p_function, d.input, d.stacks);
    PERFORM pg_catalog.set_config('pgrelay_flow.rehearsing', '', true);
    FETCH v_pretended INTO v_count;
    CLOSE v_pretended;
    IF v_count = 1 THEN
        v_end.kind := 'fail';
        v_end.sqlstate := '40000';
    END IF;
    -- Passes that never agree would be repeated for ever.
    IF v_end.sqlstate = '40000' THEN
        v_names := ARRAY(SELECT (pgrelay_flow._replay(p_function, d.input, d.stacks)).step FROM pg_catalog.generate_series(1, 2));
        IF c.step <> ALL (v_names) AND v_names[1] <> v_names[2] THEN
            v_end.sqlstate := '22023';
            v_end.error := pg_catalog.format(
                'the next step is named "%s" in one pass and "%s" in the next. Give it a name that stays the same.', v_names[1], v_names[2]);
            RETURN v_end;
        END IF;
    END IF;
    c.doomed := v_end.kind = 'fail' AND v_end.n IS NOT NULL;
    RETURN CASE WHEN v_end.sqlstate LIKE '40%' OR v_end.sqlstate IN ('55P03', '25006') THEN v_end ELSE c END;
END $$;
