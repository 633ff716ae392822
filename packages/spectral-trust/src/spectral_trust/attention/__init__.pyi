from .batching import plan_batches as plan_batches
from .forward import capture as capture
from .passes import record_attention as record_attention
from .recorder import LayerCapture as LayerCapture
from .sharing import SharedPrefixes as SharedPrefixes
