description: Every type in layouts and shapes that make a GPU library choose other kernels.
gemm:
  duration: 0.05
  cases:
    - {type: fp64, shape: 32x48x65536, optional: true}
    - {type: fp64, shape: 1001x523x2053, transpose: NN, optional: true}
    - {type: fp32, shape: 32x48x65536, optional: true}
    - {type: fp32, shape: 1001x523x2053, transpose: NN, optional: true}
    - {type: tf32, shape: 32x48x65536, optional: true}
    - {type: tf32, shape: 1001x523x2053, transpose: NN, optional: true}
    - {type: fp16, shape: 32x48x65536, optional: true}
    - {type: fp16, shape: 1001x523x2053, transpose: TT, optional: true}
    - {type: bf16, shape: 32x48x65536, optional: true}
    - {type: bf16, shape: 1001x523x2053, transpose: NN, optional: true}
    - {type: bf16, shape: 1001x523x2053, transpose: TN, optional: true}
    - {type: bf16, shape: 1001x523x2053, transpose: TT, optional: true}
    - {type: fp8, shape: 32x48x65536, optional: true}
    - {type: fp8, shape: 1008x528x2064, optional: true}
    - {type: int8, shape: 32x48x65536, optional: true}
    - {type: int8, shape: 1000x520x2056, transpose: NN, optional: true}
    - {type: int8, shape: 1000x520x2056, transpose: TN, optional: true}
    - {type: int8, shape: 1000x520x2056, transpose: TT, optional: true}
