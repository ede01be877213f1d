/* A block of rows in the planes of an FFT, as the parts of its kernel share it. */
#ifndef BL_CODEGEN_LOOPS_FOURIER_PLANES_H
#define BL_CODEGEN_LOOPS_FOURIER_PLANES_H

#include "codegen/loops/fourier.h"

enum { BL_REAL_PLANE, BL_IMAGINARY_PLANE };

typedef struct bl_planes {
    bl_emitter *emitter;
    const bl_fourier_transform *fourier;
    bl_dtype dtype;
    bl_lanes whole;
    bool are_exchanged;           /* The imaginary plane is the first of a pair. */
    LLVMValueRef rows, row_bytes; /* The second is that of one element of every row. */
    LLVMValueRef current, spare;  /* Variables: two pairs of planes. */
    LLVMValueRef length;          /* Of the complex transform. */
    LLVMValueRef is_halved;       /* That is half the length of a real signal. */
    LLVMValueRef padded_length;   /* For Bluestein's method, or else zero. */
} bl_planes;

/* Starts a block of this many rows. */
void bl_planes_start(bl_planes *planes, LLVMValueRef rows);
LLVMValueRef bl_planes_bytes(const bl_planes *planes, LLVMValueRef numbers);
/* `pair` is `current` or `spare`. */
LLVMValueRef bl_planes_address(const bl_planes *planes, LLVMValueRef pair, int plane, LLVMValueRef element);
/* From the current pair. */
bl_complex_vector bl_planes_load(const bl_planes *planes, LLVMValueRef element);
void bl_planes_store(const bl_planes *planes, LLVMValueRef pair, LLVMValueRef element, bl_complex_vector z);
/* Stores zeros in just these elements of a current plane. */
void bl_planes_clear(const bl_planes *planes, int plane, LLVMValueRef first, LLVMValueRef count);
/* The spare pair becomes the current one. */
void bl_planes_advance(const bl_planes *planes);
/* A whole vector of complex numbers, from element `first` of an array of them on. */
void bl_planes_store_pairs(const bl_planes *planes, LLVMValueRef array, LLVMValueRef first,
                           bl_complex_vector z);
/* Up to a vector of complex numbers. */
bl_complex_vector bl_planes_load_pairs(const bl_planes *planes, LLVMValueRef address, bl_lanes lanes);
/* Then the lanes can take neighbouring elements. */
LLVMValueRef bl_planes_have_one_row(const bl_planes *planes);

/* emit_fourier_passes.c. The first runs before any block, and sets `padded_length`. */
void bl_emit_fourier_setup(bl_planes *planes);
/* The complex transform of the current pair, always forwards in the order that its planes lie. */
void bl_emit_fourier_passes(const bl_planes *planes);

#endif
