const char* ggml_commit(void) { return "0123abc"; }
