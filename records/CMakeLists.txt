kvstress_layer(records LINKS kvstress_common)
