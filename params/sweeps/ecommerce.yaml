# Both readings on both data sets, with the null control and ten seeds.
notebook: ecommerce
parameters:
  data: public
grid:
  reading: [as worded, counts kept]
  stand_in: [None, iranian_churn]
  null_control: [false, true]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
skip_tags: [analysis, exhibit]
