-- Takes the row versions that the trigger has left behind. It judged them in the application's sessions, so they are
-- judged again here. Returns their net number, and how many should have stayed.
WITH noted AS (
  DELETE FROM {left} RETURNING sign, image::{row} AS item
)
SELECT coalesce(sum(sign), 0) AS rows, count(*) FILTER (WHERE (SELECT {stays} FROM (SELECT (item).*) version)) AS staying
FROM noted
