// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 12 of 84 elements differ, by up to 0.177 (0 became 0.177002 at [5, 3, 0]); signal to noise 8.2 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<5x6x2xf32>) -> tensor<7x6x2xf32> {
    %1 = nn.constant dense<1.0e-05> : tensor<f32> loc("written_norm":4:0)
    %2 = nn.constant dense<[0.3857422, -0.32495117]> : tensor<2xf32> loc("written_norm":4:0)
    %3 = nn.constant dense<[[0.08679199], [-0.06390381], [-0.2376709], [0.3894043], [-0.8408203], [-0.014480591]]> : tensor<6x1xf32> loc("written_norm":4:0)
    %4 = nn.mul %0, %0 : tensor<5x6x2xf32> loc("written_norm":4:0)
    %5 = nn.mean %4 {axes = [0]} : tensor<1x6x2xf32> loc("written_norm":4:0)
    %6 = nn.add %5, %1 : tensor<1x6x2xf32> loc("written_norm":4:0)
    %7 = nn.sqrt %6 : tensor<1x6x2xf32> loc("written_norm":4:0)
    %8 = nn.div %0, %7 : tensor<5x6x2xf32> loc("written_norm":4:0)
    %9 = nn.cast %8 {dtype = f32} : tensor<5x6x2xf32> loc("written_norm":4:0)
    %10 = nn.mul %9, %2 : tensor<5x6x2xf32> loc("written_norm":4:0)
    %11 = nn.mul %10, %3 : tensor<5x6x2xf32> loc("written_norm":4:0)
    %12 = nn.cast %11 {dtype = f32} : tensor<5x6x2xf32> loc("quantized":5:0)
    %13 = quant.quantize %12 : tensor<5x6x2x!quant.uniform<u8:f32, 0.004656988196074963>> loc("quantized":5:0)
    %14 = quant.storage_cast %13 : tensor<5x6x2xui8> loc("quantized":5:0)
    %15 = quant.storage_cast %14 : tensor<5x6x2x!quant.uniform<u8:f32, 0.004656988196074963>> loc("quantized":5:0)
    %16 = quant.dequantize %15 : tensor<5x6x2xf32> loc("quantized":5:0)
    %17 = nn.pad %16 {before = [0, 0, 0], after = [2, 0, 0]} : tensor<7x6x2xf32> loc("quantized":5:0)
    func.return %17 : tensor<7x6x2xf32>
  }
}
