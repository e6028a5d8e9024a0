using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>Draws a scene's areas side by side. Agents and rules never look at a view.</summary>
    public abstract class AreasView : MonoBehaviour
    {
        // A saved reference is what keeps a shader in a build: without one, shapes turn pink there.
        public Material material;

        /// <summary>Makes an empty parent for each area, in a square, and points the camera at them.</summary>
        protected Transform[] LayOut(int count, float spacing)
        {
            var columns = Mathf.CeilToInt(Mathf.Sqrt(count));
            var middle = (columns - 1) / 2f;
            var areas = new Transform[count];
            for (var i = 0; i < count; i++)
            {
                areas[i] = new GameObject($"Area {i}").transform;
                areas[i].SetParent(transform, false);
                areas[i].localPosition = spacing * new Vector3(i % columns - middle, 0, i / columns - middle);
            }
            var eye = Camera.main.transform;
            eye.position = transform.position + columns * spacing * new Vector3(0, 0.85f, -0.8f);
            eye.LookAt(transform);
            return areas;
        }

        protected Transform AddShape(PrimitiveType type, Transform parent, Vector3 size, Color color)
        {
            var shape = GameObject.CreatePrimitive(type);
            Destroy(shape.GetComponent<Collider>()); // the rules move things, not the physics engine
            shape.transform.SetParent(parent, false);
            shape.transform.localScale = size;

            var tint = new MaterialPropertyBlock();
            tint.SetColor("_Color", color);
            var surface = shape.GetComponent<MeshRenderer>();
            surface.sharedMaterial = material;
            surface.SetPropertyBlock(tint);
            return shape.transform;
        }
    }
}
