kvstress_layer(datasets LINKS kvstress_common)
