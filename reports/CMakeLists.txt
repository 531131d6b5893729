kvstress_layer(reports LINKS kvstress_records)
