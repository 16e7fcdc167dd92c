"""Why a window is abnormal."""
