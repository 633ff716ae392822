from .forward import capture as capture
from .listener import LayerCapture as LayerCapture
from .live import record_attention as record_attention
from .sharing import SharedPrefixes as SharedPrefixes
from .sharing import plan_batches as plan_batches
