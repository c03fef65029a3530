-- How the triggers of table $1 will fire once it is partitioned by column $2, which is a time if $3.
-- Bits 1, 2, 4 and 8 of tgtype are FOR EACH ROW, BEFORE, INSERT and DELETE.
SELECT caution
FROM pg_trigger, LATERAL (VALUES
  (format('trigger %I will also fire when an UPDATE of %s moves a row to another partition', tgname, $2::text),
   $3::boolean AND tgtype & 1 = 1 AND tgtype & 12 <> 0),
  (format('trigger %I may protect rows, so a partition will be dropped only once its rows have been deleted', tgname),
   tgtype & 11 = 11),
  (format('trigger %I will not fire for the rows of a partition that is dropped', tgname), tgtype & 8 = 8 AND tgtype & 3 <> 3)
) cautions (caution, holds)
WHERE tgrelid = $1 AND NOT tgisinternal AND holds
ORDER BY 1
