add_subdirectory(tokenizer)

kvstress_layer(model FOLDERS model LINKS kvstress_common)
kvstress_layer(engine FOLDERS cache policies forward LINKS kvstress_model kvstress_kernels)
