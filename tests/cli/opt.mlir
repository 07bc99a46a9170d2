// RUN: fxdsl-opt %s --split-input-file --verify-diagnostics | fxdsl-opt --split-input-file -p cse | filecheck %s

// CHECK-LABEL: @twice
// CHECK-NEXT: %[[A:.*]] = nn.exp %x : tensor<2xf32> loc("block"("model.py":3:5))
// CHECK-NEXT: nn.add %[[A]], %[[A]] : tensor<2xf32>{{$}}
func.func @twice(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = nn.exp %x : tensor<2xf32> loc("block"("model.py":3:5))
  %1 = nn.exp %x : tensor<2xf32>
  %2 = nn.add %0, %1 : tensor<2xf32>
  func.return %2 : tensor<2xf32>
}

// -----

func.func @misspelt(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{unknown op 'nn.exq'; did you mean 'nn.exp'?}}
  %0 = nn.exq %x : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}

// -----

// A fault in the text is placed in the text, whatever the op's own location.
func.func @wrong_result(%x: tensor<2xf32>) -> tensor<3xf32> {
  // expected-error-re @below {{the result must be tensor<{{[0-9]}}xf32>}}
  %0 = nn.exp %x : tensor<3xf32> loc("block"("model.py":3:5))
  func.return %0 : tensor<3xf32>
}
