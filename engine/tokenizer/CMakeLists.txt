kvstress_layer(tokenizer LINKS kvstress_common)
