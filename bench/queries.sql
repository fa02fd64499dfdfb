-- The table over a click log at ${log}, and the queries. Each answer is in LOG.truth/NAME.tsv.
CREATE EXTERNAL TABLE log (
  ip STRING, ts STRING, verb STRING, url STRING, status INT, bytes BIGINT,
  referer STRING, visitor STRING, agent STRING, took DOUBLE, msec DOUBLE)
ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' LOCATION '${log}';

-- top20
SELECT regexp_extract(url, '[?]id=([0-9]+)', 1) AS item, count(*) AS n FROM log WHERE url LIKE '%?id=%'
GROUP BY regexp_extract(url, '[?]id=([0-9]+)', 1) ORDER BY n DESC, item LIMIT 20;

-- pv_uv
SELECT count(*), count(DISTINCT visitor) FROM log;

-- status
SELECT status, count(*), sum(bytes) FROM log GROUP BY status ORDER BY status;
