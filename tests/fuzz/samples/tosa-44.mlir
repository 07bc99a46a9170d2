// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// repeat:5: rewriting does not end: lower-elementwise-rank and widen keep firing, so one undoes another
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x1x4x8x4x2xbf16>) -> tensor<2x1x4x8x4x2x1xbf16> {
    %1 = nn.reshape %0 {shape = [2, 1, 4, 8, 4, 2, 1]} : tensor<2x1x4x8x4x2x1xbf16> loc("repeat":5:0)
    func.return %1 : tensor<2x1x4x8x4x2x1xbf16>
  }
}
