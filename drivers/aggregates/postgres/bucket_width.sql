-- The width of a continuous aggregate's buckets, in the form of the offsets in continuous_aggregates.sql. Its query is
-- the only public record of it.
SELECT coalesce(
  (SELECT nullif(concat_ws(' ', extract(year FROM i) * 12 + extract(month FROM i), extract(day FROM i),
                           (extract(epoch FROM i - date_trunc('day', i)) * 1000000)::bigint), '')
   FROM CAST(substring(view_definition FROM $re$time_bucket\w*\([^'()]*'([^']+)'::interval$re$) AS interval) i),
  substring(view_definition FROM $re$time_bucket\((?:bucket_width => )?[(']*(\d+)$re$))
FROM timescaledb_information.continuous_aggregates
WHERE (view_schema, view_name) = (:schema_and_name)
