#include "evaluator/cli/program.h"

int main(int argc, char** argv) { return kvstress::run_program({argv + 1, argv + argc}); }
