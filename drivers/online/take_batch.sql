-- Moves the earliest changes from the log to the batch, netted. Every unique key holds the time, so a batch that has
-- all the changes of each of its times can be applied alone. Returns how many it took, and how many rows are to
-- be deleted.
WITH taken AS (
  DELETE FROM {log} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {log} ORDER BY moment FETCH FIRST {limit} ROWS WITH TIES))
  RETURNING sign, image, image::{copy} AS item
), net AS (
  INSERT INTO {batch} SELECT min(image COLLATE "C")::{copy}, sum(sign) FROM taken
  GROUP BY ROW({item_columns})::text COLLATE "C" HAVING sum(sign) <> 0
  RETURNING copies
)
SELECT (SELECT count(*) FROM taken), coalesce(-sum(copies), 0) FROM net WHERE copies < 0
