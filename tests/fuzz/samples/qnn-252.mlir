// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 1 of 1 elements differ, by up to 0.369 (2.3498 became 2.71875 at []); signal to noise 16.1 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<f32>) -> tensor<f32> {
    %1 = nn.div %0, %0 : tensor<f32> loc("quantized":2:0)
    %2 = quant.quantize %1 : tensor<!quant.uniform<i8:f32, 0.005511811003088951:-28>> loc("quantized":2:0)
    %3 = quant.storage_cast %2 : tensor<i8> loc("quantized":2:0)
    %4 = quant.storage_cast %3 : tensor<!quant.uniform<i8:f32, 0.005511811003088951:-28>> loc("quantized":2:0)
    %5 = quant.dequantize %4 : tensor<f32> loc("quantized":2:0)
    %6 = nn.exp %5 : tensor<f32> loc("unary":4:0)
    func.return %6 : tensor<f32>
  }
}
