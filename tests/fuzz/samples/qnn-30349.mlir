// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 1: 8 of 48 elements differ, by up to 8.41 (0 became 8.41489 at [0, 2, 4]); signal to noise 6.3 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x2x3xf32>, %1: tensor<2x1x4xf32>, %2: tensor<2x1x4xf32>) -> (tensor<2x2x4xf32>, tensor<2x4x6xf32>) {
    %3 = nn.slice %0 {axis = 2, start = 0, stop = 1} : tensor<2x2x1xf32> loc("quantized":5:0)
    %4 = nn.concat %0, %3 {axis = 2} : tensor<2x2x4xf32> loc("quantized":5:0)
    %5 = nn.concat %1, %4, %2 {axis = 1} : tensor<2x4x4xf32> loc("quantized":5:0)
    %6 = quant.quantize %5 : tensor<2x4x4x!quant.uniform<u8:f32, 0.07255695015192032:100>> loc("quantized":5:0)
    %7 = quant.storage_cast %6 : tensor<2x4x4xui8> loc("quantized":5:0)
    %8 = quant.storage_cast %7 : tensor<2x4x4x!quant.uniform<u8:f32, 0.07255695015192032:100>> loc("quantized":5:0)
    %9 = quant.dequantize %8 : tensor<2x4x4xf32> loc("quantized":5:0)
    %10 = nn.cast %9 {dtype = f32} : tensor<2x4x4xf32> loc("quantized":7:0)
    %11 = quant.quantize %10 : tensor<2x4x4x!quant.uniform<i8:f32, 0.0816979855298996>> loc("quantized":7:0)
    %12 = quant.storage_cast %11 : tensor<2x4x4xi8> loc("quantized":7:0)
    %13 = quant.storage_cast %12 : tensor<2x4x4x!quant.uniform<i8:f32, 0.0816979855298996>> loc("quantized":7:0)
    %14 = quant.dequantize %13 : tensor<2x4x4xf32> loc("quantized":7:0)
    %15 = nn.pad %14 {before = [0, 0, 0], after = [0, 0, 2]} : tensor<2x4x6xf32> loc("quantized":7:0)
    func.return %4, %15 : tensor<2x2x4xf32>, tensor<2x4x6xf32>
  }
}
