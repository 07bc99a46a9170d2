// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// endless: [('lower-quantize', 301), ('lower-reshape', 299), ('lower-elementwise-rank', 151)]
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x4x2x3x5x5xf32>) -> tensor<1x4x2x3x5x5x!quant.uniform<i8:f32, 0.007874015718698502:-128>> {
    %1 = quant.quantize %0 : tensor<1x4x2x3x5x5x!quant.uniform<i8:f32, 0.007874015718698502:-128>> loc("quantized":2:0)
    func.return %1 : tensor<1x4x2x3x5x5x!quant.uniform<i8:f32, 0.007874015718698502:-128>>
  }
}
