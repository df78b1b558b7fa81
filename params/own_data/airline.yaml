# Copy this file, name your table, and uncomment what you need. Then:
#   seglib run airline --params YOUR_COPY.yaml
data: customers.csv

# A row per customer.
# id_column: member
# target: fare                     # customer value; or a list that adds up to it, as [fare_2023, fare_2024]
# columns: [flights, miles, days since last flight]   # by default every usable column
# exclude: [postcode]
# lower_is_better: [days since last flight]           # by default found from the target
# n_tiers: 3
# cuts: {flights: [10, 30]}

# Only where the file is ambiguous; the error message then names the one to set.
# sheet: Customers
# header_row: 3
# encoding: gbk
# decimal: ","
# day_first: true
# missing: [unknown, "#DIV/0!"]
# text_columns: [region]
