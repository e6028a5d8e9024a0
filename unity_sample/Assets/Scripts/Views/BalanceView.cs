using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>A plate and a ball in each area.</summary>
    [RequireComponent(typeof(BalanceScene))]
    public sealed class BalanceView : AreasView
    {
        const float Width = 2 * Plate.HalfWidth;
        const float Thickness = 0.1f;
        const float CatchUpRate = 15; // a second: the rules move in steps, and the shapes glide after them

        BalanceScene scene;
        Transform[] plates;
        Transform[] balls;

        void Start()
        {
            scene = GetComponent<BalanceScene>();
            var areas = LayOut(scene.Agents.Count, Width + 1.5f);
            plates = new Transform[areas.Length];
            balls = new Transform[areas.Length];
            for (var i = 0; i < areas.Length; i++)
            {
                plates[i] = AddShape(PrimitiveType.Cube, areas[i], new Vector3(Width, Thickness, Width), Color.gray);
                plates[i].localPosition = Thickness / 2 * Vector3.down;
                balls[i] = AddShape(PrimitiveType.Sphere, areas[i], 2 * Plate.BallRadius * Vector3.one, Color.red);
            }
        }

        void LateUpdate()
        {
            var share = 1 - Mathf.Exp(-CatchUpRate * Time.deltaTime);
            for (var i = 0; i < plates.Length; i++)
            {
                var plate = scene.Agents[i].Plate;
                var tilt = Quaternion.FromToRotation(Vector3.up, new Vector3(-plate.X.Slope, 1, -plate.Z.Slope));
                var ball = new Vector3(plate.X.Position, plate.BallHeight, plate.Z.Position);
                plates[i].localRotation = Quaternion.Slerp(plates[i].localRotation, tilt, share);
                balls[i].localPosition = Vector3.Lerp(balls[i].localPosition, ball, share);
            }
        }
    }
}
