// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 16 of 72 elements differ, by up to 1 (1.00139 became 0 at [3, 1]); signal to noise 3.7 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x8x3xf32>) -> tensor<4x18x!quant.uniform<i8:f32, 0.009914800524711609:-128>> {
    %1 = nn.broadcast %0 {shape = [2, 8, 3]} : tensor<2x8x3xf32> loc("repeat":3:0)
    %2 = nn.reshape %1 {shape = [16, 3]} : tensor<16x3xf32> loc("repeat":3:0)
    %3 = nn.broadcast %2 {shape = [16, 3]} : tensor<16x3xf32> loc("repeat":3:0)
    %4 = nn.transpose %3 {perm = [1, 0]} : tensor<3x16xf32> loc("permute":4:0)
    %5 = nn.pad %4 {before = [0, 1], after = [1, 1], value = 1.0} : tensor<4x18xf32> loc("pad":5:0)
    %6 = nn.cast %5 {dtype = f32} : tensor<4x18xf32> loc("quantized":7:0)
    %7 = quant.quantize %6 : tensor<4x18x!quant.uniform<i8:f32, 0.009914800524711609:-128>> loc("quantized":7:0)
    func.return %7 : tensor<4x18x!quant.uniform<i8:f32, 0.009914800524711609:-128>>
  }
}
