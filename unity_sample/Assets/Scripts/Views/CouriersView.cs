using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>A blue courier, an orange parcel and a green depot in each area.</summary>
    [RequireComponent(typeof(CouriersScene))]
    public sealed class CouriersView : AreasView
    {
        const float Width = 2 * Errand.Radius + 1;

        CouriersScene scene;
        Transform[] couriers;
        Transform[] parcels;

        void Start()
        {
            scene = GetComponent<CouriersScene>();
            var areas = LayOut(scene.Couriers.Count, Width + 1);
            couriers = new Transform[areas.Length];
            parcels = new Transform[areas.Length];
            for (var i = 0; i < areas.Length; i++)
            {
                AddShape(PrimitiveType.Cube, areas[i], new Vector3(Width, 0.1f, Width), Color.gray);
                AddShape(PrimitiveType.Cube, areas[i], new Vector3(1, 0.2f, 1), Color.green);
                couriers[i] = AddShape(PrimitiveType.Sphere, areas[i], 0.9f * Vector3.one, Color.blue);
                parcels[i] = AddShape(PrimitiveType.Cube, areas[i], 0.6f * Vector3.one, new Color(1, 0.5f, 0));
            }
        }

        void LateUpdate()
        {
            for (var i = 0; i < couriers.Length; i++)
            {
                var present = scene.Couriers[i] != null;
                couriers[i].gameObject.SetActive(present);
                parcels[i].gameObject.SetActive(present);
                if (!present) continue;
                var errand = scene.Couriers[i].Errand;
                couriers[i].localPosition = At(errand.Courier, 0.5f);
                parcels[i].localPosition = errand.Dragging ? At(errand.Courier, 1.2f) : At(errand.Target, 0.35f);
            }
        }

        static Vector3 At((int X, int Z) cell, float height) => new Vector3(cell.X, height, cell.Z);
    }
}
