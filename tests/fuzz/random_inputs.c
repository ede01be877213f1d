/* Stands in for libFuzzer, so that every build runs a share of each fuzzer. */
#include "tests/c/helpers/dice.h"
#include "tests/fuzz/fuzz.h"

enum { INPUT_COUNT = 1500, LONGEST_INPUT = 96 };

int main(void) {
    dice source = {1};
    for (int count = scaled(INPUT_COUNT); count > 0; count--) {
        uint8_t data[LONGEST_INPUT];
        int size = roll(&source, 0, LONGEST_INPUT);
        for (int index = 0; index < size; index++)
            data[index] = (uint8_t)roll(&source, 0, UINT8_MAX);
        LLVMFuzzerTestOneInput(data, (size_t)size);
    }
    return 0;
}
