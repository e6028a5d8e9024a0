using System;

namespace Playbridge.Sample
{
    /// <summary>
    /// A ball on a plate that tilts. These are the rules of builtin:balance, number for number, so a
    /// model trained on either plays the other.
    /// </summary>
    public sealed class Plate
    {
        public const int EpisodeLength = 1000; // decisions
        public const float HalfWidth = 2.5f; // meters
        public const float BallRadius = 0.25f;
        const float Seconds = 0.1f; // between decisions
        const float MaxTilt = 0.4f; // radians
        const float TurnRate = 1.5f; // radians a second, at an action of 1
        const float Sag = 0.05f; // radians a second that the ball tips the plate, for each kilogram-meter
        const float Rolling = 9.81f * 5 / 7; // a solid ball's acceleration, over the sine of its slope

        /// <summary>One horizontal direction. A positive tilt rolls the ball the positive way.</summary>
        public struct Axis
        {
            public float Tilt, Position, Velocity;
            public float Slope => -MathF.Sin(Tilt);
        }

        float mass;
        int age;

        public Axis X { get; private set; }
        public Axis Z { get; private set; }
        public float BallHeight => BallRadius + X.Slope * X.Position + Z.Slope * Z.Position;
        public bool Fell => !(MathF.Abs(X.Position) <= HalfWidth && MathF.Abs(Z.Position) <= HalfWidth);
        public bool OutOfTime => age >= EpisodeLength;

        /// <param name="uniform">Draws a number between its two arguments.</param>
        public void Restart(float ballMass, Func<float, float, float> uniform)
        {
            X = new Axis { Tilt = uniform(-0.15f, 0.15f), Position = uniform(-1, 1) };
            Z = new Axis { Tilt = uniform(-0.15f, 0.15f), Position = uniform(-1, 1) };
            mass = ballMass;
            age = 0;
        }

        /// <summary>Plays one decision and returns its reward.</summary>
        public float Step(float turnX, float turnZ)
        {
            X = Advance(X, turnX);
            Z = Advance(Z, turnZ);
            age++;
            return Fell ? -1f : 0.1f;
        }

        public float[] Observe() => new[]
        {
            X.Tilt, Z.Tilt,
            X.Position, BallHeight, Z.Position,
            X.Velocity, X.Slope * X.Velocity + Z.Slope * Z.Velocity, Z.Velocity,
        };

        Axis Advance(Axis axis, float action)
        {
            var turn = TurnRate * Math.Clamp(action, -1, 1) + Sag * mass * axis.Position;
            axis.Tilt = Math.Clamp(axis.Tilt + Seconds * turn, -MaxTilt, MaxTilt);
            axis.Velocity += Seconds * Rolling * MathF.Sin(axis.Tilt);
            axis.Position += Seconds * axis.Velocity;
            return axis;
        }
    }
}
