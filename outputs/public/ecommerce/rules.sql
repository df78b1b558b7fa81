-- For PostgreSQL, SQLite or DuckDB. Set sql_dialect for another engine.
-- Numeric columns must have a numeric type, with NULL for a missing value.
-- seglib_score is the rule column of customers.csv.
-- The rules after number 13 are fallbacks, for rows that match no learned rule.
WITH typed AS MATERIALIZED (
SELECT ROW_NUMBER() OVER (ORDER BY (SELECT 1)) AS "row", t.*,
CASE WHEN ABS(CAST(t."PageValues" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."PageValues" AS DOUBLE PRECISION) END AS x1_PageValues,
CASE
  WHEN CAST(t."Month" AS TEXT) IN ('') THEN NULL
  WHEN CAST(t."Month" AS TEXT) IN ('Aug') THEN 'Aug'
  WHEN CAST(t."Month" AS TEXT) IN ('Dec') THEN 'Dec'
  WHEN CAST(t."Month" AS TEXT) IN ('Feb') THEN 'Feb'
  WHEN CAST(t."Month" AS TEXT) IN ('Jul') THEN 'Jul'
  WHEN CAST(t."Month" AS TEXT) IN ('June') THEN 'June'
  WHEN CAST(t."Month" AS TEXT) IN ('Mar') THEN 'Mar'
  WHEN CAST(t."Month" AS TEXT) IN ('May') THEN 'May'
  WHEN CAST(t."Month" AS TEXT) IN ('Nov') THEN 'Nov'
  WHEN CAST(t."Month" AS TEXT) IN ('Oct') THEN 'Oct'
  WHEN CAST(t."Month" AS TEXT) IN ('Sep') THEN 'Sep'
  ELSE CAST(t."Month" AS TEXT)
END AS x2_Month,
CASE WHEN ABS(CAST(t."ProductRelated" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."ProductRelated" AS DOUBLE PRECISION) END AS x3_ProductRelated,
CASE
  WHEN CAST(t."TrafficType" AS TEXT) IN ('') THEN NULL
  WHEN CAST(t."TrafficType" AS TEXT) IN ('1') THEN '1'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('10') THEN '10'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('11') THEN '11'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('13') THEN '13'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('14') THEN '14'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('15') THEN '15'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('2') THEN '2'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('20') THEN '20'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('3') THEN '3'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('4') THEN '4'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('5') THEN '5'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('6') THEN '6'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('7') THEN '7'
  WHEN CAST(t."TrafficType" AS TEXT) IN ('8') THEN '8'
  ELSE CAST(t."TrafficType" AS TEXT)
END AS x4_TrafficType,
CASE WHEN ABS(CAST(t."Administrative_Duration" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."Administrative_Duration" AS DOUBLE PRECISION) END AS x5_Administrative_Duration,
CASE WHEN ABS(CAST(t."BounceRates" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."BounceRates" AS DOUBLE PRECISION) END AS x6_BounceRates,
CASE WHEN ABS(CAST(t."Administrative" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."Administrative" AS DOUBLE PRECISION) END AS x7_Administrative,
CASE WHEN ABS(CAST(t."ProductRelated_Duration" AS DOUBLE PRECISION)) < 1e308 THEN CAST(t."ProductRelated_Duration" AS DOUBLE PRECISION) END AS x8_ProductRelated_Duration,
CASE
  WHEN t."PageValues" + 0 <> +t."PageValues" THEN 'Column PageValues must be numeric'
  WHEN CAST(t."Month" AS TEXT) NOT IN ('', 'Aug', 'Dec', 'Feb', 'Jul', 'June', 'Mar', 'May', 'Nov', 'Oct', 'Sep') THEN 'Column Month has a value that the training data did not have'
  WHEN t."ProductRelated" + 0 <> +t."ProductRelated" THEN 'Column ProductRelated must be numeric'
  WHEN CAST(t."TrafficType" AS TEXT) NOT IN ('', '1', '10', '11', '12', '13', '14', '15', '16', '17', '18', '19', '2', '20', '3', '4', '5', '6', '7', '8', '9') THEN 'Column TrafficType has a value that the training data did not have'
  WHEN t."Administrative_Duration" + 0 <> +t."Administrative_Duration" THEN 'Column Administrative_Duration must be numeric'
  WHEN t."BounceRates" + 0 <> +t."BounceRates" THEN 'Column BounceRates must be numeric'
  WHEN t."Administrative" + 0 <> +t."Administrative" THEN 'Column Administrative must be numeric'
  WHEN t."ProductRelated_Duration" + 0 <> +t."ProductRelated_Duration" THEN 'Column ProductRelated_Duration must be numeric'
  ELSE CAST(NULL AS TEXT)
END AS input_error
FROM customers AS t
),
inputs AS MATERIALIZED (
SELECT * FROM typed WHERE 1 = 1
AND (SELECT CAST(COALESCE(CAST('0' AS JSON) ->> ('$ ' || MAX(input_error)), MAX(input_error)) AS INT) FROM typed WHERE 1 = 1) IS NULL
),
scored AS MATERIALIZED (
SELECT f.*,
CASE
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Nov', 'Sep') AND x3_ProductRelated <= 55 AND x4_TrafficType IN ('10', '11', '2', '5', '8') THEN 1
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Nov', 'Sep') AND x3_ProductRelated <= 55 AND x4_TrafficType IN ('1', '13', '14', '15', '20', '3', '4', '6', '7') THEN 2
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Nov', 'Sep') AND x3_ProductRelated > 55 THEN 3
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Aug', 'Dec', 'Jul', 'June', 'Oct') AND x5_Administrative_Duration <= 0 THEN 4
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Aug', 'Dec', 'Jul', 'June', 'Oct') AND x5_Administrative_Duration > 0 THEN 5
  WHEN x1_PageValues <= 0 AND x2_Month IN ('Feb', 'Mar', 'May') THEN 6
  WHEN x1_PageValues > 0 AND x1_PageValues <= 20 AND x6_BounceRates <= 0 AND x7_Administrative <= 4 THEN 7
  WHEN x1_PageValues > 0 AND x1_PageValues <= 20 AND x6_BounceRates <= 0 AND x7_Administrative > 4 THEN 8
  WHEN x6_BounceRates <= 0 AND x1_PageValues > 20 AND x7_Administrative <= 1 THEN 9
  WHEN x6_BounceRates <= 0 AND x1_PageValues > 20 AND x7_Administrative > 1 THEN 10
  WHEN x1_PageValues > 0 AND x6_BounceRates > 0 AND x2_Month IN ('Mar', 'Nov') THEN 11
  WHEN x1_PageValues > 0 AND x6_BounceRates > 0 AND x2_Month IN ('Aug', 'Dec', 'Feb', 'Jul', 'June', 'May', 'Oct', 'Sep') AND x8_ProductRelated_Duration <= 1240 THEN 12
  WHEN x1_PageValues > 0 AND x6_BounceRates > 0 AND x2_Month IN ('Aug', 'Dec', 'Feb', 'Jul', 'June', 'May', 'Oct', 'Sep') AND x8_ProductRelated_Duration > 1240 THEN 13
  WHEN x1_PageValues > 0 THEN 14
  ELSE 15
END AS seglib_score
FROM inputs AS f
)
SELECT scored.*,
CASE
  WHEN seglib_score = 1 THEN FALSE
  WHEN seglib_score = 2 THEN FALSE
  WHEN seglib_score = 3 THEN FALSE
  WHEN seglib_score = 4 THEN FALSE
  WHEN seglib_score = 5 THEN FALSE
  WHEN seglib_score = 6 THEN FALSE
  WHEN seglib_score = 7 THEN TRUE
  WHEN seglib_score = 8 THEN TRUE
  WHEN seglib_score = 9 THEN TRUE
  WHEN seglib_score = 10 THEN TRUE
  WHEN seglib_score = 11 THEN TRUE
  WHEN seglib_score = 12 THEN TRUE
  WHEN seglib_score = 13 THEN FALSE
  WHEN seglib_score = 14 THEN TRUE
  ELSE FALSE
END AS prediction,
CASE
  WHEN seglib_score = 1 THEN 0.12094405088416621e0
  WHEN seglib_score = 2 THEN 0.03774794007734602e0
  WHEN seglib_score = 3 THEN 0.220636350059575e0
  WHEN seglib_score = 4 THEN 0.013465193932664892e0
  WHEN seglib_score = 5 THEN 0.06032084166765184e0
  WHEN seglib_score = 6 THEN 0.00018737795362443592e0
  WHEN seglib_score = 7 THEN 0.6784170510110741e0
  WHEN seglib_score = 8 THEN 0.34302170329120996e0
  WHEN seglib_score = 9 THEN 0.9099611486602844e0
  WHEN seglib_score = 10 THEN 0.7439507905689727e0
  WHEN seglib_score = 11 THEN 0.5822180124673408e0
  WHEN seglib_score = 12 THEN 0.475374094585689e0
  WHEN seglib_score = 13 THEN 0.2354637148308638e0
  WHEN seglib_score = 14 THEN 0.5633699633699634e0
  ELSE 0.15474452554744525e0
END AS probability
FROM scored;

