// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 56 of 56 elements differ, by up to 6.5 (0 became 6.49609 at [0, 2, 1]); signal to noise -inf dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x7x8xf32>, %1: tensor<1x7x1xf32>) -> tensor<1x7x8xf32> {
    %2 = nn.sub %0, %1 : tensor<1x7x8xf32> loc("softmax":2:0)
    %3 = nn.cast %2 {dtype = f32} : tensor<1x7x8xf32> loc("quantized":3:0)
    %4 = quant.quantize %3 : tensor<1x7x8x!quant.uniform<i8:f32, 0.05114145576953888:-128>> loc("quantized":3:0)
    %5 = quant.storage_cast %4 : tensor<1x7x8xi8> loc("quantized":3:0)
    %6 = quant.storage_cast %5 : tensor<1x7x8x!quant.uniform<i8:f32, 0.05114145576953888:-128>> loc("quantized":3:0)
    %7 = quant.dequantize %6 : tensor<1x7x8xf32> loc("quantized":3:0)
    %8 = nn.abs %7 : tensor<1x7x8xf32> loc("quantized":3:0)
    func.return %8 : tensor<1x7x8xf32>
  }
}
