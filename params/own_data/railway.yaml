# Copy this file, name your table, and uncomment what you need. Then:
#   seglib run railway --params YOUR_COPY.yaml
data: customers.csv

# A row per waybill or invoice line. Without a date column, a row per customer, which needs none of these.
# id_column: customer
# amount_column: charge
# date_column: date
# quantity_column: weight          # optional, like those below
# price_column: unit price         # with a quantity, instead of amount_column
# shipment_column: waybill
# add_on_column: insurance
# influence_column: influence
# n_clusters: 5
# horizon: 90                      # days to forecast
# exclude: [region code]

# Only where the file is ambiguous; the error message then names the one to set.
# sheet: Customers
# header_row: 3
# encoding: gbk
# decimal: ","
# day_first: true
# missing: [unknown, "#DIV/0!"]
# text_columns: [region]
