#if ENABLE_LEGACY_INPUT_MANAGER
using UnityEngine;
#elif ENABLE_INPUT_SYSTEM
using UnityEngine.InputSystem;
#endif

namespace Playbridge.Sample
{
    /// <summary>The arrow keys, from whichever input system the project has turned on.</summary>
    public static class ArrowKeys
    {
        /// <summary>X is right and Z is up, each -1, 0 or 1.</summary>
        public static (int X, int Z) Read()
        {
#if ENABLE_LEGACY_INPUT_MANAGER
            return (Axis(Input.GetKey(KeyCode.LeftArrow), Input.GetKey(KeyCode.RightArrow)),
                Axis(Input.GetKey(KeyCode.DownArrow), Input.GetKey(KeyCode.UpArrow)));
#elif ENABLE_INPUT_SYSTEM
            var keys = Keyboard.current;
            if (keys == null) return (0, 0);
            return (Axis(keys.leftArrowKey.isPressed, keys.rightArrowKey.isPressed),
                Axis(keys.downArrowKey.isPressed, keys.upArrowKey.isPressed));
#else
            return (0, 0);
#endif
        }

        static int Axis(bool less, bool more) => (more ? 1 : 0) - (less ? 1 : 0);
    }
}
