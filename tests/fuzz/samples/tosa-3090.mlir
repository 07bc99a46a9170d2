// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// text:4:5: tosa.rescale: the result must be tensor<4x6x5x4xi8>, not tensor<4x6x5x4x!quant.uniform<u8:f32, 0.005511811003088951:128>>
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x6x5x4xi1>) -> tensor<4x6x5x4x!quant.uniform<u8:f32, 0.005511811003088951:128>> {
    %1 = nn.cast %0 {dtype = f32} : tensor<4x6x5x4xf32> loc("quantized":2:0)
    %2 = quant.quantize %1 : tensor<4x6x5x4x!quant.uniform<u8:f32, 0.005511811003088951:128>> loc("quantized":2:0)
    func.return %2 : tensor<4x6x5x4x!quant.uniform<u8:f32, 0.005511811003088951:128>>
  }
}
