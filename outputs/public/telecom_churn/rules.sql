-- For PostgreSQL, SQLite or DuckDB. Set sql_dialect for another engine.
-- Numeric columns must have a numeric type, with NULL for a missing value.
-- seglib_score is the points column of customers.csv.
WITH typed AS MATERIALIZED (
SELECT DISTINCT t."customer" AS id,
CASE
  WHEN CAST(t."month" AS TEXT) IN ('') THEN NULL
  ELSE CASE WHEN CAST(t."month" AS TEXT) LIKE '____-__' OR CAST(t."month" AS TEXT) LIKE '____-__-%' OR CAST(t."month" AS TEXT) LIKE '20__0_' OR CAST(t."month" AS TEXT) LIKE '20__1_' THEN CAST(SUBSTRING(REPLACE(CAST(t."month" AS TEXT), '-', ''), 1, 6) AS DOUBLE PRECISION) END
END AS month_key,
CASE WHEN ABS(CAST(t."fee" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."fee" AS DOUBLE PRECISION) END AS fee,
CASE WHEN ABS(CAST(t."local_fee" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."local_fee" AS DOUBLE PRECISION) END AS local_fee,
CASE
  WHEN CAST(t."month" AS TEXT) NOT IN ('') AND NOT (CAST(t."month" AS TEXT) LIKE '____-__' OR CAST(t."month" AS TEXT) LIKE '____-__-%' OR CAST(t."month" AS TEXT) LIKE '20__0_' OR CAST(t."month" AS TEXT) LIKE '20__1_') THEN 'Column month has a new month, so it must be a date'
  WHEN t."fee" + 0 <> +t."fee" THEN 'Column fee must be numeric'
  WHEN t."local_fee" + 0 <> +t."local_fee" THEN 'Column local_fee must be numeric'
  ELSE CAST(NULL AS TEXT)
END AS input_error
FROM customers AS t
),
inputs AS MATERIALIZED (
SELECT * FROM typed WHERE 1 = 1
AND (SELECT CAST(COALESCE(CAST('0' AS JSON) ->> ('$ ' || MAX(input_error)), MAX(input_error)) AS INT) FROM typed WHERE 1 = 1) IS NULL
),
months AS MATERIALIZED (
SELECT inputs.*,
DENSE_RANK() OVER (ORDER BY month_key DESC) AS age,
ROW_NUMBER() OVER (
  PARTITION BY id ORDER BY CASE WHEN fee IS NULL THEN 1 ELSE 0 END, month_key DESC
) AS fee_age
FROM inputs WHERE id IS NOT NULL AND month_key IS NOT NULL
AND (SELECT CAST(COALESCE(CAST('0' AS JSON) ->> ('$ ' || CASE
  WHEN COUNT(DISTINCT id) > COUNT(DISTINCT LOWER(TRIM(CAST(id AS TEXT)))) THEN 'Ids differ only in case'
  ELSE NULL
END), CASE
  WHEN COUNT(DISTINCT id) > COUNT(DISTINCT LOWER(TRIM(CAST(id AS TEXT)))) THEN 'Ids differ only in case'
  ELSE NULL
END) AS INT) FROM inputs) IS NULL
),
by_customer AS MATERIALIZED (
SELECT id,
SUM(CASE WHEN fee <= 0 THEN 1 ELSE 0 END) AS idle_months,
MAX(CASE WHEN fee_age = 3 AND fee > 0 THEN fee ELSE 0 END) AS fee1,
MAX(CASE WHEN fee_age = 2 AND fee > 0 THEN fee ELSE 0 END) AS fee2,
MAX(CASE WHEN fee_age = 1 AND fee > 0 THEN fee ELSE 0 END) AS fee3,
FLOOR(12 * AVG(CASE WHEN local_fee < 0 THEN 0 ELSE local_fee END) * 1e6 + 0.5) / 1e6 AS yearly_fee
FROM months WHERE age <= 3 GROUP BY id
HAVING COUNT(fee) >= 3 AND (CAST(COALESCE(CAST('0' AS JSON) ->> ('$ ' || CASE
  WHEN COUNT(*) > COUNT(DISTINCT month_key) THEN 'A customer has two rows in one month'
  ELSE NULL
END), CASE
  WHEN COUNT(*) > COUNT(DISTINCT month_key) THEN 'A customer has two rows in one month'
  ELSE NULL
END) AS INT)) IS NULL
),
features AS MATERIALIZED (
SELECT id,
idle_months AS x1_months_without_spend,
fee3 AS x2_fee_3_latest_,
yearly_fee AS x3_yearly_local_fee
FROM by_customer
),
scored AS MATERIALIZED (
SELECT f.*,
(CASE WHEN x1_months_without_spend > 2 THEN 9 ELSE 0 END
+ CASE WHEN x1_months_without_spend > 0 THEN 8 ELSE 0 END
+ CASE WHEN x2_fee_3_latest_ <= 1 THEN 7 ELSE 0 END
+ CASE WHEN x3_yearly_local_fee <= 1.78e0 THEN 4 ELSE 0 END) AS seglib_score
FROM features AS f
)
SELECT id AS "customer",
CASE
  WHEN seglib_score >= 28 THEN 1
  ELSE 0
END AS prediction,
1 / (1 + EXP(-(-3.418165e0 + 0.136445e0 * seglib_score))) AS probability
FROM scored;

