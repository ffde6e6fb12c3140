-- Restoring a dump runs CREATE EXTENSION, which seeds the built-in rows, and then copies the dumped
-- ones over them. This trigger turns that insert into an update, so that the user's edits win:
--     BEFORE INSERT ... FOR EACH ROW WHEN (<built-in row>) EXECUTE FUNCTION pgrelay._restore_builtin('<key column>')
-- It cannot tell a restore from any other insert, so functions must check for the row themselves.
CREATE FUNCTION pgrelay._restore_builtin() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    v_assignments text;
    v_updated bigint;
BEGIN
    SELECT string_agg(format('%1$I = ($1).%1$I', attname), ', ') INTO v_assignments
    FROM pg_attribute
    WHERE attrelid = TG_RELID AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a';

    EXECUTE format('UPDATE %I.%I SET %s WHERE %4$I = ($1).%4$I', TG_TABLE_SCHEMA, TG_TABLE_NAME, v_assignments, TG_ARGV[0])
        USING NEW;
    GET DIAGNOSTICS v_updated = ROW_COUNT;
    IF v_updated > 0 THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
