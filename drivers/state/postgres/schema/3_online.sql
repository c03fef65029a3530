-- `reclaim` records its copies here too. It keeps no old table, and its row goes once the foreign keys are validated.
ALTER TABLE ebbkeep.conversions ADD reclaiming boolean NOT NULL DEFAULT false;

-- A foreign key to validate may now belong to another table, so each is a pair: the table, as SQL, and the key's name.
UPDATE ebbkeep.conversions
SET validations = (SELECT coalesce(jsonb_agg(jsonb_build_array(format('%I.%I', schema_name, table_name), name)), '[]')
                   FROM jsonb_array_elements_text(validations) AS name);
