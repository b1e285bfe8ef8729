/* What the PyTorch collector offers the Python binding, which is given the function's address. It
 * is not installed. */
#pragma once

enum backward_pass {
    PASS_IS_UNUSUAL,  /* within another pass or a dispatch mode, or from a rare kind of tensor */
    PASS_HAS_NO_LOSS, /* that can be read without waiting for a GPU */
    PASS_HAS_LOSS,
};

/* For a pass that this thread is about to run. `root` is the Python object that it starts from,
 * whose type is exactly torch.Tensor, or NULL if there are several. */
typedef enum backward_pass pass_inspector(const void *root, double *loss);
