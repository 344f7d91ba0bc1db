from fastfusion.inputs.plausibility import refuse_implausible as doubt  # noqa: F401
